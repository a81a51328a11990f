/**
 * A few members that this node knew when it last ran. An agent that is its own only seed finds its cluster again through
 * them; alone, it would read the origin for what its peers have.
 */
import { readFileSync, writeFileSync } from 'node:fs';
import { Alarm, systemClock } from '../async/clock.ts';
import { type Address, formatAddress, parseAddress } from '../cluster/address.ts';
import type { Swarm } from '../swarm/swarm.ts';

const MAX_REMEMBERED = 8;
/** Any one live peer is enough to rejoin, so a list that has some need not be fresh. */
const CHECK_MS = { alone: 1000, withPeers: 15_000 };

export class PeerCache {
  /** The list is used only with the seeds that it was written under, since other seeds may mean another cluster. */
  private readonly heading: string;

  constructor(
    private readonly path: string,
    seeds: readonly Address[],
  ) {
    this.heading = seeds.map(formatAddress).sort().join();
  }

  /** The list is only a hint, so a missing or torn file counts as empty. */
  read(): Address[] {
    try {
      const [heading, ...addresses] = readFileSync(this.path, 'utf8').split('\n');
      return heading === this.heading ? addresses.map(parseAddress) : [];
    } catch {
      return [];
    }
  }

  /** Writes the list whenever it has changed, until the returned function is called. */
  keepUpdated(swarm: Swarm): () => void {
    let written = '';
    const alarm = new Alarm(systemClock);
    const write = () => {
      const others = swarm.members().filter(({ id }) => id !== swarm.self.id);
      const text = [this.heading, ...others.slice(0, MAX_REMEMBERED).map(formatAddress)].join('\n');
      if (others.length === 0 || text === written) return;
      try {
        writeFileSync(this.path, text, { mode: 0o600 });
        written = text;
      } catch {} // A full disk fails fetches with its own message.
    };
    const check = () => {
      write();
      alarm.set(written ? CHECK_MS.withPeers : CHECK_MS.alone, check);
    };
    check();
    return () => {
      alarm.clear();
      write();
    };
  }
}
