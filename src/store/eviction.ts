/** Decides which entries go. It does no I/O. */
import { type Entry, totalDiskBytes } from './entry.ts';

export interface Usage {
  isInUse(cid: string): boolean;
  /** A lock keeps the file, but not its tree, which can be unpacked again. */
  isLocked(cid: string): boolean;
  /** The entries whose trees have a hard link to the file. */
  dependentsOf(cid: string): readonly Entry[];
}

/** The held CIDs, and the entries that their trees are partly made of. */
export function withNeeds(held: Iterable<string>, entries: ReadonlyMap<string, Entry>): Set<string> {
  return new Set([...held].flatMap((cid) => [cid, ...(entries.get(cid)?.tree?.needs ?? [])]));
}

export function evictableBytes(entry: Entry, usage: Usage): number {
  return usage.isLocked(entry.cid) ? (entry.tree?.diskBytes ?? 0) : totalDiskBytes(entry);
}

/** Nothing if the entry is in use. A file that is hard-linked into a tree frees nothing while that stands, so it goes too. */
export function victimsFor(entry: Entry, usage: Usage): Entry[] {
  if (usage.isInUse(entry.cid) || evictableBytes(entry, usage) === 0) return [];
  return [...usage.dependentsOf(entry.cid).filter(({ cid }) => !usage.isInUse(cid)), entry];
}

/** Looks only as far as it must to free the `wanted` weight, and at nothing that was used from `usedBeforeMs` on. */
export function chooseVictims(
  leastRecentlyUsedFirst: Iterable<Entry>,
  usage: Usage,
  wanted: number,
  usedBeforeMs: number,
  weigh: (entry: Entry, usage: Usage) => number = evictableBytes,
): { victims: Set<Entry>; freed: number } {
  const victims = new Set<Entry>();
  let freed = 0;
  for (const entry of leastRecentlyUsedFirst) {
    if (freed >= wanted || entry.usedAtMs >= usedBeforeMs) break;
    for (const victim of victimsFor(entry, usage)) {
      if (!victims.has(victim)) freed += weigh(victim, usage);
      victims.add(victim);
    }
  }
  return { victims, freed };
}
