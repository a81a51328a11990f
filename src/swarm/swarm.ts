/** A node's part in the cluster: runs its transfers, serves its peers, and joins the control plane to real sockets. */

import { randomUUID } from 'node:crypto';
import { setMaxListeners } from 'node:events';
import type { Logger } from 'pino';
import { classify, DcacheError, describeCode, hasCode } from '../api/errors.ts';
import type { NodeFigures } from '../api/socket-api.ts';
import { type Clock, systemClock } from '../async/clock.ts';
import { SingleFlight } from '../async/singleflight.ts';
import { type Address, formatAddress, type Peer } from '../cluster/address.ts';
import type { Platform } from '../cluster/platform.ts';
import type { BlockPool } from '../content/block.ts';
import { ControlPlane } from '../scheduler/control-plane.ts';
import { isCidKey } from '../scheduler/keys.ts';
import { MAX_REASON_LENGTH, type ResultOf, type TakeDone, type TakeRequest } from '../scheduler/scheduler-messages.ts';
import { contentOf } from '../store/entries/catalog.ts';
import type { Entry } from '../store/entries/entry.ts';
import type { PinSet } from '../store/retention/pins.ts';
import type { Store } from '../store/store.ts';
import { LinkPriority } from '../transport/blocks/link-priority.ts';
import type { Network, NetworkOptions, Sockets } from '../transport/network.ts';
import type { Download } from './download.ts';
import { Downloads } from './downloads.ts';
import { Replicas } from './replicas.ts';
import type { MainApi } from './threads/data-methods.ts';
import { DataThreads, type ThreadOptions } from './threads/data-threads.ts';
import { Uploads } from './uploads.ts';

const DEFAULT_REPLICAS = 3;
const TRY_SEEDS_MS = 5000;
/** A member may have to be dialled, and then to dial both ports back. */
const STATUS_TIMEOUT_MS = 12_000;
/** An error names no more absent members than this. */
const MAX_ABSENT_TRIED = 8;

export class Swarm {
  readonly self: Peer;
  readonly replicaCount: number;
  readonly replicas: Replicas;
  /** The agent sets these two, since only it can unpack files and count what was served. */
  handleTake: (file: TakeRequest, pins: PinSet) => Promise<Entry> = () =>
    Promise.reject(new DcacheError('NO_AGENT', 'the agent is starting'));
  figures: (() => NodeFigures) | undefined;
  private readonly control: ControlPlane;
  private readonly downloads: Downloads;
  private readonly uploads: Uploads;
  private readonly threads: DataThreads;
  private readonly absenceChecks = new SingleFlight<'absent', string[]>();
  private readonly stopping = new AbortController();

  private constructor(
    readonly network: Network | undefined,
    options: NetworkOptions | undefined,
    private readonly store: Store,
    pool: BlockPool,
    private readonly log: Logger,
    threadOptions: ThreadOptions | undefined,
  ) {
    const sockets = network?.sockets ?? noSockets();
    const warn: Platform['warn'] = (subject, text) => log.warn(subject ? `${formatAddress(subject)} ${text}` : text);
    const { signal } = this.stopping;
    setMaxListeners(0, signal);
    this.self = sockets.self;
    this.replicaCount = options ? (options.replicas ?? DEFAULT_REPLICAS) : 1;
    const control = new ControlPlane(
      { ...sockets, warn, clock: guardedClock(log), random: Math.random },
      {
        replicas: this.replicaCount,
        locks: store.locks,
        take: (file, done) => void this.take(file, done),
        sync: (cid, done) =>
          void store.sync(cid).then(
            () => done(),
            (cause) => this.refuse(cause, done, true),
          ),
        keysOf: (cid) => store.catalog.entries.get(cid)?.keys ?? [],
        verify: (key) => this.uploads.verify(key),
        forgetKey: (key) => store.catalog.removeKey(key),
        status: (toReach, done) => void this.status(toReach).then(done),
      },
    );
    const downlink = new LinkPriority();
    const mainApi: MainApi = {
      lendSource: (...request) => this.uploads.lend(...request),
      onFault: (...fault) => network?.onFault(...fault),
    };
    const workerData = { settings: network?.serverSettings, downlink: downlink.memory };
    const threads = new DataThreads(threadOptions && { ...threadOptions, workerData, mainApi, network }, log);
    this.control = control;
    this.threads = threads;
    this.downloads = new Downloads({ control, store, pool, log, downlink, threads, client: network?.client }, signal);
    this.uploads = new Uploads(store, this.downloads.running, threads, log);
    this.replicas = new Replicas(control, this.downloads, store, options?.holds ?? true, signal, log);
    if (network) store.giveUpPromises = (cid) => this.replicas.giveUp(cid);
  }

  /** With no options, the agent is a cluster of one, and opens no port. */
  static async start(
    options: NetworkOptions | undefined,
    store: Store,
    pool: BlockPool,
    log: Logger,
    threads?: ThreadOptions,
  ): Promise<Swarm> {
    const network = options && (await (await import('../transport/network.ts')).Network.create(options, pool, log));
    const swarm = new Swarm(network, options, store, pool, log, threads);
    swarm.announceStore();
    await network?.start(swarm.control.mesh, (subscription) => swarm.uploads.open(subscription), threads !== undefined);
    swarm.control.join(options?.seeds ?? [], options?.knownPeers);
    return swarm;
  }

  get hasJoined(): boolean {
    return this.control.hasJoined;
  }

  get isStopping(): boolean {
    return this.stopping.signal.aborted;
  }

  joined(): Promise<void> {
    return this.control.joined();
  }

  members(): Peer[] {
    return this.control.mesh.members();
  }

  get seedProblems(): Record<string, string> {
    return Object.fromEntries(Array.from(this.control.mesh.seeds.problems, ([seed, { message }]) => [seed, message]));
  }

  replaceSeeds(seeds: readonly Address[]): void {
    if (this.network) this.control.mesh.seeds.replace(seeds);
  }

  /** Greets the seeds now, and returns what is wrong with them. */
  async trySeeds(): Promise<ReadonlyMap<string, Error>> {
    await new Promise((done) => this.control.mesh.seeds.greetSeeds(systemClock.nowMs() + TRY_SEEDS_MS, done));
    return this.control.mesh.seeds.problems;
  }

  /** Resolves with undefined if no answer comes. With `dialBack`, the member first tries this agent's ports. */
  statusOf(member: Peer, dialBack = false): Promise<ResultOf<'status'> | undefined> {
    return new Promise((resolve) =>
      this.control.rpc.call(member, { type: 'status', dialBack }, resolve, STATUS_TIMEOUT_MS),
    );
  }

  get transfers(): ReadonlyMap<string, Download> {
    return this.downloads.running;
  }

  readonly find: Downloads['find'] = (request, requester) => this.downloads.find(request, requester);

  /** The origin now gives this entry's bytes for the key, so every node is to forget what else it has under it. */
  supersede(key: string, entry: Entry): void {
    this.store.catalog.removeKey(key);
    this.store.catalog.addKey(entry, key);
    this.control.announcer.add(key, contentOf(entry), { supersedes: true, checkReplicas: 'fetch' });
    this.control.announcer.announceNow([key]);
  }

  /** The absent members that may be back. One that refuses no connection is paused or cut off. */
  awayMembers(): Promise<string[]> {
    return this.absenceChecks.join('absent', async () => {
      const absent = this.control.departures.addresses().slice(0, MAX_ABSENT_TRIED);
      const isGone = (address: Address) =>
        !this.control.departures.mayBeRestarting(address) &&
        this.network?.client.probe(address).then(
          () => false,
          (error) => hasCode(error, 'ECONNREFUSED'),
        );
      const areGone = await Promise.all(absent.map(isGone));
      return absent.filter((_, index) => !areGone[index]).map(formatAddress);
    });
  }

  /** A version for a file that has none, shared with the nodes that ask at about the same time. */
  temporaryVersion(key: string): Promise<string> {
    return new Promise((resolve) => this.control.whenJoined(() => this.control.temporaryVersions.ask(key, resolve)));
  }

  /** Resolves with the member's failure, if any. */
  requestTake(member: Peer, file: TakeRequest): Promise<DcacheError | undefined> {
    return new Promise((resolve) =>
      this.control.replicator.requestTake(member, file, (code, reason) =>
        resolve(code && new DcacheError(code, reason ?? describeCode(code))),
      ),
    );
  }

  /** Until `draining` aborts, other nodes are given this one's copies. An agent that will be back passes none. */
  async close(draining?: AbortSignal): Promise<void> {
    this.stopping.abort(new DcacheError('NO_AGENT', 'the agent is stopping'));
    await this.downloads.failAll(this.stopping.signal.reason);
    this.control.announcer.announce();
    if (draining && this.network) await this.replicas.drain(draining);
    this.control.leave();
    await this.threads.close();
    await this.network?.close();
  }

  private announceStore(): void {
    const { control } = this;
    const { catalog } = this.store;
    // A lone agent looks in its store before it starts a transfer, and nobody else asks it.
    for (const entry of this.network ? catalog.entries.values() : []) {
      if (entry.stamp === '') continue; // The copy is known to be damaged.
      for (const key of [entry.cid, ...entry.keys]) control.keyAdded(key, contentOf(entry));
    }
    catalog.on('keyAdded', (key, content) => {
      control.keyAdded(key, content);
      this.transfers.get(key)?.transfer.lookUp(key);
    });
    catalog.on('keyRemoved', (key, damaged) => control.keyRemoved(key, damaged));
  }

  private async take(file: TakeRequest, done: TakeDone): Promise<void> {
    const pins = this.store.pin(file.replica ? 'peer' : 'task');
    try {
      const entry = await (file.replica ? this.replicas.take(file, pins) : this.handleTake(file, pins));
      const { catalog } = this.store;
      for (const key of file.keys) if (!isCidKey(key) && !catalog.byKey(key)) catalog.addKey(entry, key);
      // Whoever asked may be about to count on this copy.
      if (file.replica) this.control.announcer.announceNow([entry.cid, ...file.keys]);
      // A stopping agent has already listed the copies that it must hand on.
      this.stopping.signal.throwIfAborted();
      done();
    } catch (cause) {
      this.refuse(cause, done, file.replica !== undefined);
    } finally {
      pins.release();
    }
  }

  /** To decline a replica is ordinary, so that is not logged. */
  private refuse(cause: unknown, done: TakeDone, isReplica: boolean): void {
    const { code, message } = classify(cause);
    if (code === 'BUG') this.log.error({ err: cause }, 'cannot take what a peer asked for');
    else if (!isReplica || code === 'DISK') this.log.warn({ code }, `cannot take what a peer asked for: ${message}`);
    // A transfer that a task here began is named by its URI, which no peer may learn.
    done(code, message.includes(':/') ? undefined : message.slice(0, MAX_REASON_LENGTH));
  }

  private async status(toReach: Peer | undefined): Promise<ResultOf<'status'>> {
    const problems = toReach && (await this.network?.tryPorts(toReach));
    return { figures: this.figures?.(), reached: problems && { control: !problems.control, blocks: !problems.blocks } };
  }
}

/** A decision that fails is logged, and the agent goes on with all its other work. */
function guardedClock(log: Logger): Clock {
  const guarded = (action: () => void) => () => {
    try {
      action();
    } catch (err) {
      log.error({ err }, 'a timer of the control plane has failed');
    }
  };
  return { ...systemClock, after: (delayMs, action) => systemClock.after(delayMs, guarded(action)) };
}

/** A cluster of one has no peers to write to. */
function noSockets(): Sockets {
  return {
    self: { id: randomUUID(), host: 'localhost', port: 0 },
    skipped() {},
    transmit() {},
    disconnect() {},
    dial() {},
    resolve() {},
  };
}
