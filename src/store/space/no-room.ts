/** The NO_ROOM error, which says what is using the cache's space and how to free it. */
import { dirname } from 'node:path';
import { DcacheError } from '../../api/errors.ts';
import { formatSize, formatTime } from '../../config/units.ts';
import type { DiskStore } from '../disk-store.ts';
import { diskBytesOf, totalDiskBytes } from '../entries/entry.ts';
import type { Lease } from '../retention/leases.ts';

/** Thousands of leases or locks may keep the same entries, so only the largest of each kind are named. */
const MAX_NAMED_OF_A_KIND = 3;
const FETCH_LESS = 'fetch less at one time';
const END_TASKS = `remove finished tasks' directories and release their leases (see "dcache-p2p ls")`;
const END_LOCKS = 'end the locks of finished jobs with "dcache-p2p release --lock ID"';
const DELETE_FILES = 'delete the files that "dcache-p2p doctor" names';

type Use = { who: string; bytes: number; remedy: string; kind?: 'lease' | 'lock' };

export function noRoomError(store: DiskStore, label: string, totalBytes: number, arrivingBytes: number): DcacheError {
  const { limitBytes, usedBytes } = store.quota;
  const [quota, freeBytes] = [formatSize(limitBytes), store.quota.freeBytes()];
  const refuse = (why: string) =>
    new DcacheError('NO_ROOM', `${label} needs at least ${formatSize(totalBytes)}, but ${why}.`);
  if (totalBytes > limitBytes) return refuse(`the whole quota is ${quota}. Raise the agent's --quota`);
  const roomBytes = Math.max(0, freeBytes) + usedBytes;
  if (totalBytes > roomBytes)
    return refuse(
      `the cache's disk has room for only ${formatSize(roomBytes)}. Free some of the disk, or move --cache-dir`,
    );

  const uses = usesOf(store, arrivingBytes).filter(({ bytes }) => bytes > 0);
  uses.sort((a, b) => b.bytes - a.bytes);
  const counts = { lease: 0, lock: 0 };
  const largest = uses.filter(({ kind }) => !kind || ++counts[kind] <= MAX_NAMED_OF_A_KIND);
  const names = largest.map(({ who, bytes }) => `${who} (${formatSize(bytes)})`);
  const held = `held by ${names.join(', ') || 'nothing'}${uses.length > largest.length ? ' and others' : ''}`;
  const diskIsFull = `the cache's disk has only ${formatSize(Math.max(0, freeBytes))} free, and the cache is ${held}`;
  const [problem, remedy] =
    freeBytes < limitBytes - usedBytes
      ? [diskIsFull, 'free some of the disk']
      : [`the ${quota} quota is ${held}`, "raise the agent's --quota"];
  const advice = [...new Set(largest.map((use) => use.remedy)), remedy].join(', or ');
  return refuse(`${problem}. ${advice.replace(/./, (c) => c.toUpperCase())}`);
}

function usesOf({ catalog, leases, locks, pins, trees, trash }: DiskStore, arrivingBytes: number): Use[] {
  const bytesOf = (cids: Iterable<string>) => sumOf(catalog.entriesFor(cids), totalDiskBytes);
  const cidsByOwner = new Map<string, Set<string>>();
  for (const lease of leases.all()) {
    const cids = cidsByOwner.get(ownerOf(lease)) ?? new Set();
    for (const cid of lease.cids) cidsByOwner.set(ownerOf(lease), cids.add(cid));
  }
  const pinnedBytes = bytesOf([...pins.pinned.cids()].filter((cid) => !leases.leased.has(cid)));
  const oldTrees = [...trees.replaced.all(), ...catalog.damagedWithTrees().map(({ tree }) => tree)];
  const oldTreeBytes = sumOf(oldTrees, (tree) => tree?.diskBytes ?? 0);
  const undeletedBytes = sumOf([...trash.undeleted.values()], ({ diskBytes }) => diskBytes);
  return [
    ...[...cidsByOwner].map(([who, cids]): Use => ({ who, bytes: bytesOf(cids), remedy: END_TASKS, kind: 'lease' })),
    ...locks.all().map(({ lock, cids }): Use => {
      const files = cids.flatMap((cid) => catalog.entries.get(cid) ?? []);
      const who = `the lock ${lock.id} until ${formatTime(lock.expiresAtMs)}`;
      return { who, bytes: sumOf(files, ({ sizeBytes }) => diskBytesOf(sizeBytes)), remedy: END_LOCKS, kind: 'lock' };
    }),
    { who: 'fetches in progress, this one included', bytes: pinnedBytes, remedy: FETCH_LESS },
    { who: 'replaced or damaged trees that tasks still use', bytes: oldTreeBytes, remedy: END_TASKS },
    { who: 'files that the agent cannot delete', bytes: undeletedBytes, remedy: DELETE_FILES },
    { who: 'files that are still arriving', bytes: arrivingBytes, remedy: FETCH_LESS },
  ];
}

function ownerOf(lease: Lease): string {
  if (lease.type === 'link') return `links under ${dirname(lease.path)}`;
  return lease.type === 'name' ? `the lease "${lease.name}"` : `the run with process id ${lease.pid}`;
}

export function sumOf<T>(items: readonly T[], bytesOf: (item: T) => number): number {
  return items.reduce((total, item) => total + bytesOf(item), 0);
}
