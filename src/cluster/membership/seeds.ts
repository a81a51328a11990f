/** Joins the cluster through its seeds, and finds them again after a partition or their restart. */
import { Alarm } from '../../async/clock.ts';
import { type Address, formatAddress, type Peer } from '../address.ts';
import { Busy, type Outcome, type Platform } from '../platform.ts';
import type { MemberList } from './member-list.ts';
import type { Membership } from './membership.ts';
import { type SeedContact, SeedRound } from './seed-round.ts';

/** How long cold fetches are held for a seed that is not up yet. Booting alone would read the origin again. */
export const JOIN_TIMEOUT_MS = 8000;
const JOINING_RETRY_MS = 200;
/** A seed gets through about a hundred greetings a second, and a whole cluster may have started at once. */
const BUSY_JOIN_TIMEOUT_MS = 60_000;
/** Agents that all retried at once would keep a seed busy, so each pauses for a random time under a bound that doubles. */
const FIRST_BUSY_PAUSE_MS = 4000;
/** The seed has just shaken hands, and giving up on it would only add another handshake to its queue. */
const WELCOME_TIMEOUT_MS = 30_000;
/** A seed that has just gone may be restarting, and is alone until it is greeted. Later tries are further apart. */
const FIRST_RETRY_MS = 500;
const RETRY_BACKOFF = 1.25;
const MAX_RETRY_MS = 30_000;
/** A seed that was replaced knows nobody, so the members of a cluster of any size together try it about this often. */
const MISSING_SEED_RETRY_MS = 250;
/** The others may start at any moment, and would not come looking for an agent that is far down their list. */
const MAX_RETRY_ALONE_MS = 1000;

interface Answer {
  readonly id: string;
  /** Whether it was part of a working cluster when it answered. */
  readonly hasJoined: boolean;
}

export class UnknownHost extends Error {}

export class Seeds {
  /** Why each seed that is not a member could not be reached, by address. */
  readonly problems = new Map<string, Error>();
  private seeds: readonly Address[] = [];
  /** The seeds that have answered, by address. */
  private readonly answers = new Map<string, Answer>();
  /** Greetings that have had no welcome yet. */
  private readonly awaited = new Set<{ id: string; end(outcome: Answer | Error): void }>();
  private readonly retrying: Alarm;
  private retryMs = FIRST_RETRY_MS;
  /** This is zero unless a seed was too busy to answer the last greeting. */
  private busyPauseMs = 0;
  private isStopped = false;

  constructor(
    private readonly platform: Platform,
    private readonly memberList: MemberList,
    private readonly membership: Membership,
  ) {
    this.retrying = new Alarm(platform.clock);
  }

  /** Calls back once this agent knows the cluster, or has found that there is none. */
  join(seeds: readonly Address[], knownPeers: readonly Address[], joined: () => void): void {
    this.seeds = seeds;
    const { clock } = this.platform;
    const beganAtMs = clock.nowMs();
    const deadlineMs = () => beganAtMs + (this.busyPauseMs > 0 ? BUSY_JOIN_TIMEOUT_MS : JOIN_TIMEOUT_MS);
    const finish = () => {
      if (this.membership.hasJoined) return;
      this.retrying.clear();
      joined();
      if (seeds.length > 0) this.retryMissingSeeds();
    };
    const attempt = (isFirst: boolean) =>
      this.greetSeeds(deadlineMs(), (firstAnswered) => {
        if (this.membership.hasJoined) return;
        if ([...this.answers.values()].some(({ hasJoined }) => hasJoined)) finish();
        // A new cluster forms at its first seed. Any other may be one that the rest will never try.
        else if (firstAnswered || seeds.length === 0) this.seekCluster(knownPeers, finish);
        else if (clock.nowMs() < deadlineMs()) {
          if (isFirst) this.seekCluster(knownPeers, (found) => found && finish());
          this.retry(JOINING_RETRY_MS, () => attempt(false));
        } else {
          if (this.memberList.living.size === 1)
            this.platform.warn(undefined, 'no seed answers; working alone until one does');
          this.seekCluster(knownPeers, finish);
        }
      });
    attempt(true);
  }

  replace(seeds: readonly Address[]): void {
    this.seeds = seeds;
    this.problems.clear();
    if (this.membership.hasJoined) this.retrySoon(0);
  }

  welcomed({ id }: Peer, hasJoined: boolean): void {
    for (const greeting of this.awaited) if (greeting.id === id) greeting.end({ id, hasJoined });
  }

  awaits({ id }: Peer): boolean {
    return [...this.awaited].some((greeting) => greeting.id === id);
  }

  linkBroke({ id }: Peer): void {
    for (const greeting of this.awaited) if (greeting.id === id) greeting.end(new Error('it closed the connection'));
  }

  memberDied(member: Peer): void {
    this.linkBroke(member);
    // Fewer members are left to share the tries.
    if (this.membership.hasJoined && this.retryMs > 2 * this.maxRetryMs()) this.retrySoon(FIRST_RETRY_MS);
    for (const [address, { id }] of this.answers) {
      if (id !== member.id) continue;
      this.answers.delete(address);
      if (this.membership.hasJoined) this.retrySoon(FIRST_RETRY_MS);
    }
  }

  stop(): void {
    this.isStopped = true;
    this.retrying.clear();
    for (const { end } of this.awaited) end(new Error('this agent is stopping'));
  }

  greetSeeds(deadlineMs: number, done: (firstAnswered: boolean) => void): void {
    const contact: SeedContact = {
      isOver: () => this.isStopped || this.platform.clock.nowMs() >= deadlineMs,
      resolve: (seed, done) => this.resolve(seed, done),
      greet: (address, done) => this.greetSeed(address, done),
    };
    new SeedRound(this.seeds, this.platform.clock, contact, ({ firstAnswered, foundBusy }) => {
      this.busyPauseMs = foundBusy ? Math.min(MAX_RETRY_MS, 2 * this.busyPauseMs || FIRST_BUSY_PAUSE_MS) : 0;
      if (!this.isStopped) done(firstAnswered);
    }).advance();
  }

  /** A name is looked up afresh each time, and stands for all its addresses. */
  private resolve(seed: Address, done: (addresses: Address[]) => void): void {
    this.platform.resolve(seed.host, (hosts) => {
      if (hosts instanceof Error) this.report(seed, new UnknownHost(`its name does not resolve (${hosts.message})`));
      else if (!hosts.includes(seed.host)) this.problems.delete(formatAddress(seed));
      done(hosts instanceof Error ? [] : hosts.map((host) => ({ ...seed, host })));
    });
  }

  private retry(delayMs: number, action: () => void): void {
    if (!this.isStopped) this.retrying.set(delayMs + this.platform.random() * this.busyPauseMs, action);
  }

  private retrySoon(delayMs: number): void {
    this.retryMs = FIRST_RETRY_MS;
    this.retryMissingSeeds(delayMs);
  }

  /** Seeds that are members cost no traffic. */
  private retryMissingSeeds(delayMs = this.retryMs): void {
    this.retry(delayMs, () =>
      this.greetSeeds(Infinity, () => {
        this.retryMs = Math.min(this.maxRetryMs(), this.retryMs * RETRY_BACKOFF);
        // Members that lost the seed together would otherwise all try it together.
        this.retryMissingSeeds(this.retryMs * (1 - this.platform.random() / 2));
      }),
    );
  }

  private maxRetryMs(): number {
    const memberCount = this.memberList.living.size;
    if (memberCount > 1 && this.problems.size === 0) return MAX_RETRY_MS;
    return Math.min(MAX_RETRY_MS, Math.max(MAX_RETRY_ALONE_MS, memberCount * MISSING_SEED_RETRY_MS));
  }

  private greetSeed(address: Address, done: Outcome<Answer>): void {
    const name = formatAddress(address);
    const known = this.answers.get(name);
    if (known) {
      this.platform.clock.after(0, () => done(known));
      return;
    }
    this.greet(address, (outcome) => {
      if (outcome instanceof Error) {
        this.report(address, outcome);
        return done(outcome);
      }
      if (this.memberList.isLiving(outcome.id)) this.answers.set(name, outcome);
      this.problems.delete(name);
      done(outcome);
    });
  }

  /** Calls back once one of the agents has turned out to be part of a working cluster, or none is. */
  private seekCluster(addresses: readonly Address[], done: (found: boolean) => void): void {
    let open = addresses.length;
    if (open === 0) done(false);
    for (const address of addresses) {
      this.greet(address, (outcome) => {
        if (open === 0 || this.isStopped) return;
        const found = !(outcome instanceof Error) && outcome.hasJoined;
        open = found ? 0 : open - 1;
        if (open === 0) done(found);
      });
    }
  }

  private greet(address: Address, done: Outcome<Answer>): void {
    const { self, clock, dial } = this.platform;
    dial(address, (peer) => {
      if (this.isStopped) return;
      if (peer instanceof Error) return done(peer);
      if (peer.id === self.id) return done({ id: self.id, hasJoined: false });
      const end = (outcome: Answer | Error) => {
        cancel();
        this.awaited.delete(greeting);
        done(outcome);
      };
      const greeting = { id: peer.id, end };
      const cancel = clock.after(WELCOME_TIMEOUT_MS, () => end(new Busy('it does not answer a greeting')));
      this.awaited.add(greeting);
      this.membership.greet(peer);
    });
  }

  private report(seed: Address, problem: Error): void {
    const name = formatAddress(seed);
    if (this.isStopped || this.problems.get(name)?.message === problem.message) return;
    this.problems.set(name, problem);
    this.platform.warn(undefined, `cannot reach seed ${name}: ${problem.message}`);
  }
}
