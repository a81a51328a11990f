/**
 * A few members that this node knew when it last ran. An agent that is its own only seed finds its cluster again through
 * them; alone, it would read the origin for what its peers have.
 */
import { readFileSync, writeFileSync } from 'node:fs';
import { Alarm, systemClock } from '../async/clock.ts';
import { type Address, formatAddress, parseAddress } from '../cluster/address.ts';
import type { Swarm } from '../transfer/swarm.ts';

const MAX_REMEMBERED = 8;
/** Any one acquaintance will do, so once there are some, the list need not be fresh. */
const CHECK_MS = { alone: 1000, acquainted: 15_000 };

export class PeerCache {
  /** Other seeds may mean another cluster, which the old one must not be joined to. */
  private readonly heading: string;

  constructor(
    private readonly path: string,
    seeds: readonly Address[],
  ) {
    this.heading = seeds.map(formatAddress).sort().join();
  }

  /** They are only a hint, so a file that is missing or torn gives none. */
  recall(): Address[] {
    try {
      const [heading, ...addresses] = readFileSync(this.path, 'utf8').split('\n');
      return heading === this.heading ? addresses.map(parseAddress) : [];
    } catch {
      return [];
    }
  }

  /** Returns the way to stop. */
  keepUp(swarm: Swarm): () => void {
    let written = '';
    const alarm = new Alarm(systemClock);
    const note = () => {
      const others = swarm.members().filter(({ id }) => id !== swarm.self.id);
      const text = [this.heading, ...others.slice(0, MAX_REMEMBERED).map(formatAddress)].join('\n');
      if (others.length === 0 || text === written) return;
      try {
        writeFileSync(this.path, text, { mode: 0o600 });
        written = text;
      } catch {} // A full disk fails fetches with its own message.
    };
    const check = () => {
      note();
      alarm.set(written ? CHECK_MS.acquainted : CHECK_MS.alone, check);
    };
    check();
    return () => {
      alarm.clear();
      note();
    };
  }
}
