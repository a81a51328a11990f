/** Who keeps the cache's room from being freed, in the words of the message that says that there is none. */
import { formatTime } from '../config/units.ts';
import type { Catalog } from './catalog.ts';
import { totalDiskBytes } from './entry.ts';
import { withNeeds } from './eviction.ts';
import type { Leases } from './leases.ts';
import { holderOf, type Lease } from './leases.ts';
import type { Locks } from './locks.ts';
import type { Pins } from './pins.ts';
import { FETCH_LESS, type Holder } from './quota.ts';
import type { ReplacedTrees } from './replaced-trees.ts';
import { diskBytesOf } from './staging.ts';
import type { Trash } from './trash.ts';

const END_TASKS = `remove finished tasks' directories and release their leases (see "dcache-p2p ls")`;

interface Parts {
  readonly catalog: Catalog;
  readonly leases: Leases;
  readonly locks: Locks;
  readonly pins: Pins;
  readonly replacedTrees: ReplacedTrees;
  readonly trash: Trash;
}

export function holdersOf({ catalog, leases, locks, pins, replacedTrees, trash }: Parts): Holder[] {
  const bytesOf = (cids: Iterable<string>) =>
    sum([...withNeeds(cids, catalog.entries)].flatMap((cid) => catalog.entries.get(cid) ?? []).map(totalDiskBytes));
  const leasesByHolder = new Map<string, Lease[]>();
  for (const lease of leases.all()) {
    const own = leasesByHolder.get(holderOf(lease)) ?? [];
    own.push(lease);
    leasesByHolder.set(holderOf(lease), own);
  }
  const oldTrees = [...replacedTrees.all(), ...catalog.damagedWithTrees().flatMap(({ tree }) => tree ?? [])];
  return [
    ...[...leasesByHolder].map(([who, own]) => ({
      who,
      bytes: bytesOf(own.flatMap(({ cids }) => cids)),
      remedy: END_TASKS,
      kind: 'lease' as const,
    })),
    ...locks.all().map(({ lock, cids }) => ({
      who: `the lock ${lock.id} until ${formatTime(lock.expiresAtMs)}`,
      bytes: sum(cids.flatMap((cid) => catalog.entries.get(cid) ?? []).map(({ sizeBytes }) => diskBytesOf(sizeBytes))),
      remedy: 'end the locks of finished jobs with "dcache-p2p release --lock ID"',
      kind: 'lock' as const,
    })),
    {
      who: 'fetches in progress, this one included',
      bytes: bytesOf([...pins.pinned.cids()].filter((cid) => !leases.leased.has(cid))),
      remedy: FETCH_LESS,
    },
    {
      who: 'replaced or damaged trees that tasks still use',
      bytes: sum(oldTrees.map(({ diskBytes }) => diskBytes)),
      remedy: END_TASKS,
    },
    {
      who: 'files that the agent cannot delete',
      bytes: sum([...trash.undeleted.values()].map(({ diskBytes }) => diskBytes)),
      remedy: 'delete the files that "dcache-p2p doctor" names',
    },
  ];
}

function sum(numbers: readonly number[]): number {
  return numbers.reduce((total, number) => total + number, 0);
}
