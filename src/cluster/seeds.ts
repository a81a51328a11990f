/** Joining the cluster through its seeds, and finding them again after a partition or their restart. */
import { lookup } from 'node:dns/promises';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from 'pino';
import { messageOf } from '../model/errors.ts';
import { type Address, formatAddress, type Peer } from '../net/address.ts';

/** All agents try seeds in one order and stop at this many, so they meet at the same ones however many are listed. */
const SEEDS_TO_GREET = 3;
/** How long cold fetches are held for a seed that is not up yet. Booting alone would read the origin again. */
const JOIN_PATIENCE_MS = 8000;
const JOINING_RETRY_MS = 200;
/** How often the seeds are looked for in the member list, which costs no traffic. */
const WATCH_MS = 500;
const FIRST_RETRY_MS = 2000;
/** A seed that has just gone may be restarting, and is alone until it is greeted. Later tries are further apart. */
const RETRY_BACKOFF = 1.25;
const MAX_RETRY_MS = 30_000;
/** A seed that is slow to answer does not keep the next from being tried. */
const STAGGER_MS = 1000;

export interface SeedContact {
  isMember(id: string): boolean;
  /** Swaps member lists with whoever is at the address, which may be this agent. */
  greet(address: Address): Promise<Peer>;
}

export class Seeds {
  /** Why each seed that is not a member could not be reached, by address. */
  readonly problems = new Map<string, string>();
  /** Who answered at each address. */
  private readonly found = new Map<string, string>();
  private readonly stopping = new AbortController();

  constructor(
    private seeds: readonly Address[],
    private readonly contact: SeedContact,
    private readonly log: Logger,
  ) {}

  /** Resolves once this agent knows the cluster or has found that no seed answers; with false if it is stopping. */
  async join(): Promise<boolean> {
    const deadlineMs = performance.now() + JOIN_PATIENCE_MS;
    while (this.seeds.length > 0 && !this.stopping.signal.aborted && (await this.greetSeeds(deadlineMs)) === 0) {
      if (performance.now() >= deadlineMs) {
        this.log.warn({ problems: Object.fromEntries(this.problems) }, 'no seed answers; working alone until one does');
        break;
      }
      await this.pause(JOINING_RETRY_MS);
    }
    void this.keepInTouch();
    return !this.stopping.signal.aborted;
  }

  replace(seeds: readonly Address[]): void {
    this.seeds = seeds;
    this.problems.clear();
    void this.greetSeeds(Infinity);
  }

  stop(): void {
    this.stopping.abort();
  }

  private async keepInTouch(): Promise<void> {
    let [retryMs, waitedMs] = [FIRST_RETRY_MS, 0];
    while (await this.pause(WATCH_MS)) {
      waitedMs += WATCH_MS;
      if (this.forgetTheDead()) retryMs = WATCH_MS;
      if (waitedMs < retryMs) continue;
      await this.greetSeeds(Infinity);
      [retryMs, waitedMs] = [Math.min(MAX_RETRY_MS, retryMs * RETRY_BACKOFF), 0];
    }
  }

  /** Returns whether a seed has left the cluster. */
  private forgetTheDead(): boolean {
    const dead = [...this.found].filter(([, id]) => !this.contact.isMember(id));
    for (const [name] of dead) this.found.delete(name);
    return dead.length > 0;
  }

  /** Returns how many seeds answered, this agent included if it is one. */
  async greetSeeds(deadlineMs: number): Promise<number> {
    const queue = await this.resolve();
    const answered = new Set<string>();
    const greetings: Promise<unknown>[] = [];
    const takeTurns = async () => {
      while (queue.length > 0 && answered.size < SEEDS_TO_GREET && performance.now() < deadlineMs) {
        const greeting = this.greet(queue.shift() as Address).then((id) => id && answered.add(id));
        greetings.push(greeting);
        if (await Promise.race([greeting, this.pause(STAGGER_MS).then(() => undefined)])) return;
      }
    };
    await Promise.all(Array.from({ length: SEEDS_TO_GREET }, takeTurns));
    await Promise.all(greetings);
    return answered.size;
  }

  private async greet(address: Address): Promise<string | undefined> {
    const name = formatAddress(address);
    const known = this.found.get(name);
    if (known || this.stopping.signal.aborted) return known;
    try {
      const { id } = await this.contact.greet(address);
      this.found.set(name, id);
      this.problems.delete(name);
      return id;
    } catch (error) {
      this.report(name, messageOf(error));
      return undefined;
    }
  }

  /** A name stands for all its addresses, and is looked up afresh each time. */
  private async resolve(): Promise<Address[]> {
    const byName = new Map<string, Address>();
    for (const seed of this.seeds) {
      try {
        for (const { address } of await lookup(seed.host, { all: true })) {
          byName.set(formatAddress({ ...seed, host: address }), { ...seed, host: address });
        }
      } catch (error) {
        this.report(formatAddress(seed), `its name does not resolve (${messageOf(error)})`);
      }
    }
    return [...byName].sort(([a], [b]) => (a < b ? -1 : 1)).map(([, address]) => address);
  }

  private report(seed: string, problem: string): void {
    if (this.stopping.signal.aborted || this.problems.get(seed) === problem) return;
    this.problems.set(seed, problem);
    this.log.warn({ seed }, `cannot reach seed ${seed}: ${problem}`);
  }

  /** Resolves with false if the agent is stopping. */
  private pause(delayMs: number): Promise<boolean> {
    return sleep(delayMs, true, { signal: this.stopping.signal }).catch(() => false);
  }
}
