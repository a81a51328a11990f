/** Consistent (rendezvous) hashing: each key ranks the members, and a change of members moves only their own keys. */
import { hash } from 'node:crypto';
import type { Peer } from './address.ts';

/** A peer with the hash of its id, which is worked out once. `high` is also its place on the circle of members. */
export interface HashedPeer<P extends Peer = Peer> {
  readonly peer: P;
  readonly high: number;
  readonly low: number;
}

export function hashPeer<P extends Peer>(peer: P): HashedPeer<P> {
  const [high, low] = hashOf(peer.id);
  return { peer, high, low };
}

/** Scores members for one key. The responsive member with the highest score coordinates it. */
export function rankingFor(key: string): (hashed: HashedPeer) => number {
  const [keyHigh, keyLow] = hashOf(key);
  return ({ high, low }) => {
    // The score has 48 bits, so that two members practically never tie.
    const minor = mix(low ^ keyLow);
    return mix(minor ^ high ^ keyHigh) * 2 ** 16 + (minor >>> 16);
  };
}

export function rank(key: string, candidates: Iterable<HashedPeer>): Peer[] {
  const score = rankingFor(key);
  const scored = Array.from(candidates, (hashed) => ({ peer: hashed.peer, score: score(hashed) }));
  return scored.sort((a, b) => b.score - a.score).map(({ peer }) => peer);
}

/** The best of the candidates for the key, among those that rank below `below` if it is given. */
export function topRanked(key: string, candidates: Iterable<HashedPeer>, below?: HashedPeer): Peer | undefined {
  const score = rankingFor(key);
  const ceiling = below ? score(below) : Infinity;
  let best: Peer | undefined;
  let bestScore = -1;
  for (const candidate of candidates) {
    const candidateScore = score(candidate);
    if (candidateScore <= bestScore || candidateScore >= ceiling) continue;
    best = candidate.peer;
    bestScore = candidateScore;
  }
  return best;
}

/** Spreads every input bit over all 32 output bits, with the constants of MurmurHash3's finalizer. */
export function mix(value: number): number {
  const once = Math.imul(value ^ (value >>> 16), 0x85ebca6b);
  const twice = Math.imul(once ^ (once >>> 13), 0xc2b2ae35);
  return (twice ^ (twice >>> 16)) >>> 0;
}

function hashOf(text: string): [number, number] {
  const digest = hash('sha256', text);
  return [Number.parseInt(digest.slice(0, 8), 16) | 0, Number.parseInt(digest.slice(8, 16), 16) | 0];
}
