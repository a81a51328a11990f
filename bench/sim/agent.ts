/** One run of a simulated agent: the real control plane, on a modelled process, cache and link. */
import type { Content } from '../../src/content/manifest.ts';
import type { Cancel, Clock } from '../../src/model/clock.ts';
import type { ErrorCode } from '../../src/model/errors.ts';
import type { Peer } from '../../src/net/address.ts';
import type { Errand, Message } from '../../src/net/messages.ts';
import { ControlPlane } from '../../src/swarm/control-plane.ts';
import type { ErrandDone } from '../../src/swarm/errands.ts';
import { SimLinks } from './links.ts';
import { SimWorker } from './worker.ts';
import { type SimFile, Wire, type World } from './world.ts';

const SEEDS_TO_GREET = 3;
const JOINING_RETRY_MS = 200;
const JOINED_RETRY_MS = 5000;
const JOIN_PATIENCE_MS = 8000;

/** By CID. It outlives the agent. */
export type Cache = Map<string, { content: Content; keys: string[] }>;

export interface AgentOptions {
  host: string;
  seedHosts: readonly string[];
  replicas: number;
  cache: Cache;
}

export interface Fetch {
  readonly startMs: number;
  endMs?: number;
  failure?: ErrorCode;
}

export class SimAgent implements Clock {
  readonly self: Peer;
  readonly control: ControlPlane;
  readonly links: SimLinks;
  readonly cache: Cache;
  readonly uplink: Wire;
  readonly downlink: Wire;
  readonly workers = new Map<string, SimWorker>();
  /** CIDs whose bytes have rotted on this node's disk. */
  readonly damaged = new Set<string>();
  hasRoom = true;
  isUnplugged = false;
  isDead = false;
  /** What has fallen due while the process is frozen. */
  private backlog: (() => void)[] | undefined;
  private readonly answeredSeeds = new Set<string>();

  constructor(
    private readonly world: World,
    private readonly options: AgentOptions,
  ) {
    const id = `${Math.floor(world.random() * 2 ** 32).toString(36)}x${world.agents.size}`;
    this.self = { id, host: options.host, port: 7400 };
    this.cache = options.cache;
    this.uplink = new Wire(world.options.bytesPerSecond);
    this.downlink = new Wire(world.options.bytesPerSecond);
    this.links = new SimLinks(this, world);
    this.control = new ControlPlane(
      {
        self: this.self,
        send: (to, message) => this.links.send(to, message),
        disconnect: (peer) => this.links.disconnect(peer),
        warn: () => {},
        clock: this,
        random: world.random,
      },
      {
        replicas: options.replicas,
        runErrand: (errand, done) => this.takeReplica(errand, done),
        keysOf: (cid) => this.cache.get(cid)?.keys ?? [],
        recheck: (key) => this.recheck(key),
      },
    );
    world.agents.set(id, this);
    for (const { content, keys } of this.cache.values()) this.store(content, keys);
    this.greetSeeds(this.nowMs() + JOIN_PATIENCE_MS);
  }

  get isRunning(): boolean {
    return !this.isDead && !this.backlog;
  }

  nowMs(): number {
    return this.world.clock.nowMs();
  }

  after(delayMs: number, action: () => void): Cancel {
    let isCancelled = false;
    const run = () => {
      if (this.backlog) this.backlog.push(run);
      else if (!isCancelled && !this.isDead) action();
    };
    this.world.clock.after(delayMs, run);
    return () => {
      isCancelled = true;
    };
  }

  receive(from: Peer, message: Message): void {
    this.control.receive(from, message);
    if (message.type === 'members' && message.intent === 'answer') this.answeredSeeds.add(from.id);
  }

  fetch(file: SimFile): Fetch {
    const fetch: Fetch = { startMs: this.nowMs() };
    this.obtain(file, (failure) => Object.assign(fetch, { endMs: this.nowMs(), failure }));
    return fetch;
  }

  has(key: string): boolean {
    return this.control.announcer.contentOf(key) !== undefined;
  }

  store(content: Content, newKeys: readonly string[]): void {
    const keys = new Set([content.cid, ...(this.cache.get(content.cid)?.keys ?? []), ...newKeys]);
    this.cache.set(content.cid, { content, keys: [...keys].slice(1) });
    for (const key of keys) {
      this.control.announcer.add(key, content);
      this.workers.get(key)?.end();
    }
  }

  evict(cid: string): void {
    for (const key of [cid, ...(this.cache.get(cid)?.keys ?? [])]) this.control.announcer.remove(key);
    this.cache.delete(cid);
  }

  crash(gracefully = false): void {
    this.isDead = true;
    this.links.closeAll(gracefully);
  }

  /** As on SIGTERM. */
  stop(): void {
    this.hasRoom = false;
    for (const worker of [...this.workers.values()]) worker.end('NO_AGENT');
    this.control.announcer.announce();
    this.control.handOn(() => {
      this.control.leave();
      this.crash(true);
    });
  }

  freeze(): void {
    this.backlog ??= [];
  }

  thaw(): void {
    const backlog = this.backlog ?? [];
    this.backlog = undefined;
    for (const run of backlog) run();
  }

  private obtain(file: SimFile, done: ErrandDone): void {
    if (this.has(file.key)) {
      done();
      return;
    }
    const worker = this.workers.get(file.key) ?? new SimWorker(file, this, this.world);
    this.workers.set(file.key, worker);
    worker.waiters.push(done);
  }

  private takeReplica({ content, keys }: Errand, done: ErrandDone): void {
    if (!this.hasRoom && !this.has(content.cid)) {
      done('NO_ROOM');
      return;
    }
    this.obtain({ key: content.cid, content }, (failure) => {
      if (!failure) this.store(content, keys);
      this.control.announcer.announce();
      done(failure);
    });
  }

  private recheck(key: string): void {
    const cid = this.control.announcer.contentOf(key)?.cid;
    if (cid && this.damaged.delete(cid)) this.evict(cid);
  }

  /** Follows `Seeds`, which does its own I/O: the first few that are up, and then any of those that go missing. */
  private greetSeeds(deadlineMs: number): void {
    const { control, world } = this;
    const running = [...world.agents.values()].filter(({ isDead }) => !isDead);
    const seeds = this.options.seedHosts
      .flatMap((host) => running.filter(({ self }) => self.host === host))
      .slice(0, SEEDS_TO_GREET)
      .map(({ self }) => self);
    const hasAnswered = ({ id }: Peer) => id === this.self.id || this.answeredSeeds.has(id);
    const isReady = (seeds.length > 0 && seeds.every(hasAnswered)) || this.nowMs() >= deadlineMs;
    if (!control.hasJoined && isReady) control.markJoined();
    for (const seed of seeds)
      if (!hasAnswered(seed) || !control.membership.isMember(seed.id)) control.membership.greet(seed);
    this.after(control.hasJoined ? JOINED_RETRY_MS : JOINING_RETRY_MS * world.random(), () =>
      this.greetSeeds(deadlineMs),
    );
  }
}
