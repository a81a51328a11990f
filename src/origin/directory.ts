/** Turns any origin's listing into a directory: checked, sorted, bounded and versioned. */

import { createHash } from 'node:crypto';
import { DcacheError } from '../model/errors.ts';
import { changed, goneIsChanged } from './failures.ts';
import type { OriginDirectory, OriginEntry } from './origin.ts';

/** Every node holds the listing in memory and repeats it at each fetch. More belongs in an archive. */
export const MAX_ENTRIES = 200_000;
/** Hides a server's latency without crowding out its other clients. */
const PARALLEL_CALLS = 8;

/** Collects entries, whose paths are the origin's word and so not trusted. */
export class Listing {
  private readonly entries = new Map<string, OriginEntry>();

  constructor(private readonly name: string) {}

  /** Adds the entry and any parents that it implies. */
  add(entry: OriginEntry): void {
    const { path } = entry;
    if (/(^|\/)\.{0,2}(\/|$)|\0/.test(path)) throw this.unusable(path, 'which cannot be the path of a file');
    const known = this.entries.get(path);
    if (known?.type === 'directory' && entry.type === 'directory') return;
    if (known !== undefined) throw this.unusable(path, 'which names both a file and something else');
    this.entries.set(path, entry);
    this.expect(0);
    if (path.includes('/')) this.add({ type: 'directory', path: path.slice(0, path.lastIndexOf('/')) });
  }

  /** Refuses a directory as soon as it is known that `count` more entries would not fit. */
  expect(count: number): void {
    if (this.entries.size + count <= MAX_ENTRIES) return;
    throw new DcacheError('USAGE', `${this.name} has more than ${MAX_ENTRIES} entries; pack it as an archive`);
  }

  /** Adds a tree for an origin that lists one directory at a time. `list` is given "" or a path that ends in "/". */
  async walk(list: (prefix: string) => AsyncIterable<OriginEntry>): Promise<void> {
    for (let level = ['']; level.length > 0; ) {
      const below: string[] = [];
      await inParallel(level, async (prefix) => {
        for await (const entry of list(prefix)) {
          this.add(entry);
          if (entry.type === 'directory') below.push(`${entry.path}/`);
        }
      });
      level = below;
    }
  }

  sorted(): OriginEntry[] {
    return [...this.entries.values()].sort((a, b) => (a.path < b.path ? -1 : 1));
  }

  private unusable(path: string, why: string): DcacheError {
    return new DcacheError('USAGE', `${this.name} holds ${JSON.stringify(path)}, ${why}`);
  }
}

/** Lists a directory with `fill`, which is called again to confirm it. */
export async function listDirectory(
  { name, identity }: { name: string; identity: string },
  signal: AbortSignal,
  fill: (listing: Listing, signal: AbortSignal) => Promise<void>,
): Promise<OriginDirectory> {
  const list = async (signal: AbortSignal) => {
    const listing = new Listing(name);
    await fill(listing, signal);
    return listing.sorted();
  };
  const entries = await list(signal);
  const version = versionOf(entries);
  return {
    type: 'directory',
    identity,
    version,
    entries,
    async confirm(signal) {
      const now = await list(signal).catch(goneIsChanged(name));
      if (versionOf(now) !== version) throw changed(name);
    },
  };
}

/** Maps a few items at a time, and starts no more after a failure. */
export async function inParallel<T, R>(items: readonly T[], map: (item: T) => Promise<R>): Promise<R[]> {
  const results: R[] = [];
  // A generator ends for all its consumers when one of them throws.
  const shared = (function* () {
    yield* items.entries();
  })();
  const work = async () => {
    for (const [index, item] of shared) results[index] = await map(item);
  };
  await Promise.all(Array.from({ length: PARALLEL_CALLS }, work));
  return results;
}

function versionOf(entries: readonly OriginEntry[]): string {
  const hash = createHash('sha256');
  for (const entry of entries) {
    const detail = entry.type === 'file' ? entry.file.version : entry.type === 'symlink' ? entry.target : '';
    hash.update(JSON.stringify([entry.type, entry.path, detail]));
  }
  return hash.digest('hex');
}
