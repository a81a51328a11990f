/** One run of a simulated agent: the real control plane, on a modelled process, cache and link. */

import type { ErrorCode } from '../../src/api/errors.ts';
import type { Address, Peer } from '../../src/cluster/address.ts';
import type { MemberList } from '../../src/cluster/membership/member-list.ts';
import type { Platform } from '../../src/cluster/platform.ts';
import type { Content } from '../../src/content/manifest.ts';
import { jobIdOf } from '../../src/fetch/job.ts';
import { CONCURRENT_RESOURCES } from '../../src/fetch/request-limits.ts';
import { ControlPlane } from '../../src/scheduler/control-plane.ts';
import { isCidKey } from '../../src/scheduler/keys.ts';
import type { TakeDone, TakeRequest } from '../../src/scheduler/scheduler-messages.ts';
import { type LockRecord, Locks } from '../../src/store/retention/locks.ts';
import { insert } from './column.ts';
import { EventLoop } from './event-loop.ts';
import { NONE } from './flows.ts';
import { SimLinks } from './links.ts';
import { SimDataPlane } from './sim-data-plane.ts';
import type { SimFile, World } from './world.ts';

/** By CID, beside the journal of its locks. It outlives the agent. */
export type Cache = Map<string, { content: Content; keys: string[] }> & { lockRecords?: Map<string, LockRecord> };

export interface AgentOptions {
  self: Peer;
  seeds: readonly Address[];
  knownPeers?: readonly Address[];
  replicas: number;
  cache: Cache;
  /** For an agent that knows the cluster from the start. */
  memberList?: MemberList;
}

export interface Fetch {
  readonly startMs: number;
  endMs?: number;
  failure?: ErrorCode;
}

export class SimAgent {
  readonly self: Peer;
  readonly loop: EventLoop;
  readonly control: ControlPlane;
  readonly links: SimLinks;
  readonly cache: Cache;
  readonly locks: Locks;
  /** Among the nodes of `Flows`. */
  readonly row: number;
  readonly downloads = new Map<string, SimDataPlane>();
  /** CIDs whose bytes have rotted on this node's disk. */
  readonly damaged = new Set<string>();
  /** Of both kinds. */
  readonly connections = { now: 0, most: 0 };
  hasRoom = true;
  /** How many files its cache holds. The one that was stored first goes first. */
  quotaFiles = Infinity;
  isUnplugged = false;
  private isStopping = false;
  private readonly uplink: number;
  private readonly downlink: number;

  constructor(
    private readonly world: World,
    { self, seeds, knownPeers, replicas, cache, memberList }: AgentOptions,
  ) {
    this.self = self;
    this.cache = cache;
    const all = cache.lockRecords ?? new Map();
    cache.lockRecords = all;
    this.locks = new Locks({ all, set: all.set.bind(all), delete: all.delete.bind(all) }, () => world.clock.nowMs);
    this.loop = new EventLoop(world);
    this.uplink = world.hardware.add(world.options.bytesPerSecond);
    this.downlink = world.hardware.add(world.options.bytesPerSecond);
    const { threads, clientBytesPerSecond } = world.options;
    this.row = insert(world.flows.nodes, {
      uplink: this.uplink,
      downlink: this.downlink,
      thread: this.loop.thread,
      firstDataThread: world.hardware.addThreads(threads),
      originCap: clientBytesPerSecond ? world.hardware.add(clientBytesPerSecond) : NONE,
    });
    this.links = new SimLinks(this, world);
    const platform: Platform = {
      self,
      clock: this.loop,
      random: world.random,
      warn: (subject, text) => world.warnings.push({ by: this, subject, text }),
      skipped: (_from, skip) => {
        throw new Error(`a message was skipped: ${JSON.stringify(skip)}`);
      },
      transmit: (to, messages) => this.links.transmit(to, messages),
      disconnect: (peer) => this.links.disconnect(peer),
      dial: (address, done) => this.links.dial(address, done),
      resolve: (name, done) => this.loop.run(() => done([name])),
    };
    this.control = new ControlPlane(
      platform,
      {
        replicas,
        locks: this.locks,
        take: (file, done) => this.takeReplica(file, done),
        sync: (_cid, done) => done(),
        keysOf: (cid) => this.cache.get(cid)?.keys ?? [],
        verify: (key) => this.verify(key),
        forgetKey: (key) => this.control.announcer.remove(key),
        status: (_toReach, done) => done({}),
      },
      memberList,
    );
    this.showToInvariants();
    world.agents.set(self.id, this);
    world.agentAt.set(self.host, this);
    for (const { content, keys } of this.cache.values()) this.store(content, keys);
    this.loop.run(() => this.control.join(seeds, knownPeers));
  }

  get isRunning(): boolean {
    return !this.loop.isDead && !this.loop.isFrozen;
  }

  get load() {
    const { hardware, flows } = this.world;
    return {
      /** Of the main thread. */
      cpuSeconds: hardware.doneUnits(this.loop.thread) / 1000,
      uploadBytes: hardware.doneUnits(this.uplink),
      controlItems: this.links.itemCount,
      /** From the origin, or from another zone. */
      importedBytes: flows.nodes.importedBytes.get(this.row),
    };
  }

  /** As the command does: it starts, and the agent asks the origin for the version before it looks for the file. */
  fetch(file: SimFile, done?: (fetch: Fetch) => void): Fetch {
    return this.fetchJob([file], done);
  }

  /** One command for several files. The first failure ends it. */
  fetchJob(files: readonly SimFile[], done?: (fetch: Fetch) => void): Fetch {
    const { clock, hardware, options } = this.world;
    const fetch: Fetch = { startMs: clock.nowMs };
    const job = files.length > 1 ? jobIdOf(files.map(({ key }) => key)) : undefined;
    const waiting = [...files];
    let missing = files.length;
    const ended: TakeDone = (failure) => {
      if (fetch.endMs !== undefined) return;
      if (!failure && --missing > 0) return beginNext();
      Object.assign(fetch, { endMs: clock.nowMs, failure });
      done?.(fetch);
    };
    const beginNext = () => {
      const file = waiting.shift();
      if (!file) return;
      const obtain = () => this.obtain(file, 'task', ended, job);
      const askOrigin = () => clock.at(this.world.askOrigin(), () => this.loop.run(obtain));
      this.loop.run(isCidKey(file.key) ? obtain : askOrigin, options.costs.fetchMs);
    };
    clock.at(hardware.workAlone(options.costs.commandMs), () => {
      for (let count = 0; count < CONCURRENT_RESOURCES; count++) beginNext();
    });
    return fetch;
  }

  has(key: string): boolean {
    return this.control.announcer.contentOf(key) !== undefined;
  }

  store(content: Content, newKeys: readonly string[]): void {
    const keys = new Set([content.cid, ...(this.cache.get(content.cid)?.keys ?? []), ...newKeys]);
    this.cache.set(content.cid, { content, keys: [...keys].slice(1) });
    for (const key of keys) {
      this.control.keyAdded(key, content);
      this.downloads.get(key)?.transfer.lookUp(key);
    }
  }

  evict(cid: string): void {
    for (const key of [cid, ...(this.cache.get(cid)?.keys ?? [])]) this.control.keyRemoved(key);
    this.cache.delete(cid);
  }

  countConnections(change: number): void {
    this.connections.now += change;
    this.connections.most = Math.max(this.connections.most, this.connections.now);
  }

  slowDown(factor: number): void {
    for (const wire of [this.uplink, this.downlink]) this.world.hardware.slowDown(wire, factor);
  }

  crash(gracefully = false): void {
    this.getInTrouble();
    this.loop.isDead = true;
    this.links.closeAll(gracefully);
  }

  /** As on SIGTERM. */
  stop(): void {
    this.isStopping = true;
    for (const download of [...this.downloads.values()]) download.fail('NO_AGENT');
    this.control.announcer.announce();
    this.control.drain(() =>
      this.control.replicateSoleCopies(() => {
        this.control.leave();
        this.crash(true);
      }),
    );
  }

  freeze(): void {
    this.getInTrouble();
    this.loop.isFrozen = true;
  }

  unplug(): void {
    this.getInTrouble();
    this.isUnplugged = true;
  }

  /** Undoes `freeze` and `unplug`. */
  recover(): void {
    this.isUnplugged = false;
    this.loop.thaw();
  }

  damage(cid: string): void {
    this.getInTrouble();
    this.damaged.add(cid);
  }

  private showToInvariants(): void {
    const { invariants } = this.world;
    const { env } = this.control;
    const [send, removeAllOn] = [env.send, this.locks.removeAllOn.bind(this.locks)];
    const checkedSend: typeof send = (to, message) => {
      invariants.sent(this, to, message);
      send(to, message);
    };
    Object.assign(env, { send: checkedSend });
    this.locks.removeAllOn = (cid) => {
      invariants.promisesEnded(this, cid);
      removeAllOn(cid);
    };
  }

  private getInTrouble(): void {
    this.world.hasHadFaults = true;
    this.world.flows.nodes.isInTrouble.set(this.row, 1);
  }

  private obtain(file: SimFile, purpose: 'task' | 'replica', done: TakeDone, job?: string): void {
    const running = this.downloads.get(file.key);
    if (this.has(file.key)) done();
    else if (running) running.waiters.push(done);
    else if (this.cache.size + this.downloads.size >= this.quotaFiles)
      this.makeRoom(purpose, (hasRoom) => (hasRoom ? this.obtain(file, purpose, done, job) : done('NO_ROOM')));
    else {
      const replica = purpose === 'replica' ? 'now' : undefined;
      this.downloads.set(file.key, new SimDataPlane(file, this, this.world, { replica, job }));
      this.obtain(file, purpose, done);
    }
  }

  /** As in the store, a promised copy goes last, only for a task, and only if another node keeps one. */
  private makeRoom(purpose: 'task' | 'replica', done: (hasRoom: boolean) => void): void {
    const cids = [...this.cache.keys()];
    const victim = cids.find((cid) => this.locks.holding(cid).length === 0);
    const replica = [...this.downloads].find(([key]) => isCidKey(key))?.[1];
    if (victim) this.evict(victim);
    else if (purpose === 'task') replica?.fail('NO_ROOM');
    if (victim || purpose === 'replica') done(victim !== undefined);
    else if (replica || !cids[0]) done(replica !== undefined);
    else this.control.promisedCopies.handOver(cids[0], done);
  }

  private takeReplica({ content, keys }: TakeRequest, done: TakeDone): void {
    if (this.isStopping || (!this.hasRoom && !this.has(content.cid))) {
      done(this.isStopping ? 'NO_AGENT' : 'NO_ROOM');
      return;
    }
    this.obtain({ key: content.cid, content }, 'replica', (failure) => {
      if (!failure) this.store(content, keys);
      this.control.announcer.announceNow([content.cid, ...keys]);
      done(failure);
    });
  }

  private verify(key: string): void {
    const cid = this.control.announcer.contentOf(key)?.cid;
    if (cid && this.damaged.delete(cid)) this.evict(cid);
  }
}
