/** Decides which entries go. It does no I/O. */
import { type Entry, totalDiskBytes } from './entry.ts';

/** The held CIDs, and the entries that their trees are partly made of. */
export function withNeeds(held: Iterable<string>, entries: ReadonlyMap<string, Entry>): Set<string> {
  return new Set([...held].flatMap((cid) => [cid, ...(entries.get(cid)?.tree?.needs ?? [])]));
}

/**
 * Unused entries, least recently used first, until they are worth `wantedBytes`. A file that is hard-linked into a tree
 * frees nothing while that tree stands, so the tree goes with it.
 */
export function chooseVictims(
  entries: ReadonlyMap<string, Entry>,
  held: Iterable<string>,
  wantedBytes: number,
  isCandidate: (entry: Entry) => boolean = () => true,
): Entry[] {
  const inUse = withNeeds(held, entries);
  const unused = [...entries.values()].filter(({ cid }) => !inUse.has(cid)).sort((a, b) => a.usedAtMs - b.usedAtMs);
  const composites = unused.filter(({ tree }) => tree?.needs.length);
  const victims = new Set<Entry>();
  let freedBytes = 0;
  for (const entry of unused.filter(isCandidate)) {
    if (freedBytes >= wantedBytes) break;
    for (const victim of [...composites.filter(({ tree }) => tree?.needs.includes(entry.cid)), entry]) {
      if (!victims.has(victim)) freedBytes += totalDiskBytes(victim);
      victims.add(victim);
    }
  }
  return [...victims];
}
