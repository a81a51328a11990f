/** Consistent (rendezvous) hashing: each key ranks the members, and a change of members moves only their own keys. */
import { hash } from 'node:crypto';
import type { Peer } from '../net/address.ts';

/** Scores members for one key. The highest live one coordinates it. */
export type Ranking = (member: Peer) => number;

export class Ring {
  private readonly seeds = new WeakMap<Peer, number>();

  rankingFor(key: string): Ranking {
    const keySeed = seedOf(key);
    return (member) => {
      let seed = this.seeds.get(member);
      if (seed === undefined) {
        seed = seedOf(member.id);
        this.seeds.set(member, seed);
      }
      // 48 bits, so that two members practically never tie.
      const low = mix((seed % 2 ** 32) ^ (keySeed % 2 ** 32));
      return mix(low ^ (seed / 2 ** 32) ^ (keySeed / 2 ** 16)) * 2 ** 16 + (low >>> 16);
    };
  }

  /** The candidates from best to worst. */
  rank(key: string, candidates: Iterable<Peer>): Peer[] {
    const score = this.rankingFor(key);
    const scored = [...candidates].map((peer) => ({ peer, score: score(peer) }));
    return scored.sort((a, b) => b.score - a.score).map(({ peer }) => peer);
  }

  /** The best of the candidates for the key, among those that rank below `below` if it is given. */
  first(key: string, candidates: Iterable<Peer>, below?: Peer): Peer | undefined {
    const score = this.rankingFor(key);
    const ceiling = below ? score(below) : Infinity;
    let best: Peer | undefined;
    let bestScore = -1;
    for (const candidate of candidates) {
      const candidateScore = score(candidate);
      if (candidateScore <= bestScore || candidateScore >= ceiling) continue;
      best = candidate;
      bestScore = candidateScore;
    }
    return best;
  }
}

function seedOf(text: string): number {
  return Number.parseInt(hash('sha256', text).slice(0, 12), 16);
}

/** Spreads every input bit over all 32 output bits, with the constants of MurmurHash3's finalizer. */
function mix(value: number): number {
  const once = Math.imul(value ^ (value >>> 16), 0x85ebca6b);
  const twice = Math.imul(once ^ (once >>> 13), 0xc2b2ae35);
  return (twice ^ (twice >>> 16)) >>> 0;
}
