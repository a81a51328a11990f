/** A node's part in the cluster: runs its transfers, serves its peers, and joins the control plane to real sockets. */
import { randomUUID } from 'node:crypto';
import { setMaxListeners } from 'node:events';
import pLimit from 'p-limit';
import type { Logger } from 'pino';
import type { Platform } from '../cluster/platform.ts';
import type { BlockPool } from '../content/block.ts';
import type { BlockSource } from '../content/source.ts';
import type { NodeFigures } from '../model/api.ts';
import { systemClock } from '../model/clock.ts';
import { classify, DcacheError, type ErrorCode } from '../model/errors.ts';
import { unlessAborted } from '../model/waiting.ts';
import { type Address, formatAddress, type Peer } from '../net/address.ts';
import type { Errand } from '../net/member-requests.ts';
import type { Subscription } from '../net/messages.ts';
import { RightOfWay } from '../net/right-of-way.ts';
import { contentOf } from '../store/catalog.ts';
import type { Entry } from '../store/entry.ts';
import type { Store } from '../store/store.ts';
import { ControlPlane } from './control-plane.ts';
import type { Report } from './inquiries.ts';
import { isCidKey } from './keys.ts';
import type { Network, NetworkOptions, Sockets } from './network.ts';
import { nobodyHas, Transfer, type Wanted } from './transfer.ts';

const DEFAULT_REPLICAS = 3;
/** How long a stopping agent spends on what only it has. The copy stays on its disk in any case. */
const HAND_ON_TIMEOUT_MS = 3000;
/** Background replicas that arrive at once. */
const CONCURRENT_REPLICAS = 4;
const TRY_SEEDS_MS = 5000;

export type RunErrand = (errand: Errand) => Promise<void>;

export class Swarm {
  readonly self: Peer;
  readonly transfers = new Map<string, Transfer>();
  /** Set by the agent, which alone knows how to unpack. */
  runErrand: RunErrand = () => Promise.reject(new DcacheError('NO_AGENT', 'the agent is starting'));
  /** Set by the agent. */
  figures: (() => NodeFigures) | undefined;
  private readonly control: ControlPlane;
  private readonly downlink = new RightOfWay();
  private readonly background = pLimit(CONCURRENT_REPLICAS);
  private readonly stopping = new AbortController();

  private constructor(
    readonly network: Network | undefined,
    private readonly options: NetworkOptions | undefined,
    private readonly store: Store,
    private readonly pool: BlockPool,
    private readonly log: Logger,
  ) {
    const sockets = network?.sockets ?? noSockets();
    const warn: Platform['warn'] = (subject, verdict) =>
      log.warn(subject ? `${formatAddress(subject)} ${verdict}` : verdict);
    this.self = sockets.self;
    setMaxListeners(0, this.stopping.signal);
    this.control = new ControlPlane(
      { ...sockets, warn, clock: systemClock, random: Math.random },
      {
        replicas: options ? (options.replicas ?? DEFAULT_REPLICAS) : 1,
        runErrand: (errand, done) =>
          (errand.replica ? this.takeReplica(errand) : this.runErrand(errand)).then(
            () => done(),
            (error) => done(classify(error).code),
          ),
        keysOf: (cid) => store.catalog.entries.get(cid)?.keys ?? [],
        recheck: (key) => this.recheck(key),
        forgetKey: () => {},
        report: (toReach, done) => void this.report(toReach).then(done),
      },
    );
  }

  /** With no options, the agent is a cluster of one, and opens no port. */
  static async start(options: NetworkOptions | undefined, store: Store, pool: BlockPool, log: Logger): Promise<Swarm> {
    const network = options && (await (await import('./network.ts')).Network.create(options, pool, log));
    const swarm = new Swarm(network, options, store, pool, log);
    swarm.announceStore();
    await network?.start(swarm.control.mesh, (subscription) => swarm.openSource(subscription));
    swarm.control.join(options?.seeds ?? [], options?.acquaintances);
    return swarm;
  }

  get hasJoined(): boolean {
    return this.control.hasJoined;
  }

  joined(): Promise<void> {
    return new Promise((resolve) => this.control.whenJoined(resolve));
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
  inquire(member: Peer, dialBack = false): Promise<Report | undefined> {
    return new Promise((resolve) => this.control.inquiries.ask(member, dialBack, resolve));
  }

  /** The key's running transfer, or a new one. */
  transfer(wanted: Wanted): Transfer {
    const { control, store, pool, downlink, log } = this;
    if (!this.network && isCidKey(wanted.key)) throw nobodyHas(wanted);
    const ended = () => this.transfers.delete(wanted.key);
    const transfer =
      this.transfers.get(wanted.key) ??
      new Transfer(wanted, { control, store, pool, downlink, log, client: this.network?.client, ended });
    this.transfers.set(wanted.key, transfer);
    if (wanted.replica !== 'later') transfer.hurry();
    return transfer;
  }

  /** A version for a file that has none, shared with the nodes that ask at about the same time. */
  standInVersion(key: string): Promise<string> {
    return new Promise((resolve) => this.control.whenJoined(() => this.control.rounds.next(key, resolve)));
  }

  /** Resolves with the code of the member's failure, if any. */
  sendErrand(member: Peer, errand: Errand): Promise<ErrorCode | undefined> {
    return new Promise((resolve) => this.control.errands.send(member, errand, resolve));
  }

  /** Spreads a pinned entry at once. Resolves with its number of copies: as many as are wanted, or as nodes take. */
  replicate(entry: Entry, signal: AbortSignal): Promise<number> {
    const { promise, resolve } = Promise.withResolvers<number>();
    this.control.whenJoined(() => {
      this.control.announcer.announce();
      this.control.replicator.now(contentOf(entry), (otherCopies) => resolve(1 + otherCopies));
    });
    return unlessAborted(unlessAborted(promise, this.stopping.signal), signal);
  }

  async close(): Promise<void> {
    const transfers = [...this.transfers.values()];
    this.stopping.abort(new DcacheError('NO_AGENT', 'the agent is stopping'));
    for (const transfer of transfers) transfer.fail(this.stopping.signal.reason);
    await Promise.allSettled(transfers.map(({ result }) => result));
    this.control.announcer.announce();
    const handedOn = new Promise<void>((resolve) => this.control.handOn(resolve));
    await unlessAborted(handedOn, AbortSignal.timeout(HAND_ON_TIMEOUT_MS)).catch(() => {
      this.log.warn('stopping before other nodes have taken all that only this node has');
    });
    this.control.leave();
    await this.network?.close();
  }

  private announceStore(): void {
    const { catalog } = this.store;
    const { announcer } = this.control;
    // A lone agent looks in its store before it starts a transfer, and nobody else asks it.
    for (const entry of this.network ? catalog.entries.values() : []) {
      if (entry.stamp === '') continue; // Known to be damaged.
      for (const key of [entry.cid, ...entry.keys]) announcer.add(key, contentOf(entry));
    }
    catalog.on('keyAdded', (key, content) => {
      announcer.add(key, content);
      void this.transfers.get(key)?.useStored(key);
    });
    catalog.on('keyRemoved', (key, damaged) => announcer.remove(key, damaged));
  }

  private async takeReplica({ content: { cid, sizeBytes }, keys, replica }: Errand): Promise<void> {
    const { catalog, files, leftovers, pins } = this.store;
    const { signal } = this.stopping;
    const fetch = () => {
      signal.throwIfAborted();
      if (this.options?.holds === false) throw new DcacheError('NO_ROOM', 'this node takes no replicas');
      const wanted = { key: cid, label: `a replica of ${cid}`, fileName: 'replica', sizeBytes, replica };
      return this.transfer(wanted).wait(hold, signal);
    };
    const obtain = async () => {
      await leftovers.verify(cid);
      return (await files.find(cid, hold)) ?? fetch();
    };
    signal.throwIfAborted();
    if (!isCidKey(cid)) throw new DcacheError('USAGE', `${cid} is no CID`);
    const hold = pins.hold();
    try {
      const entry = await (replica === 'later' && !catalog.entries.has(cid) ? this.background(obtain) : obtain());
      for (const key of keys) if (!isCidKey(key) && !catalog.byKey(key)) catalog.addKey(entry, key);
      // Whoever asked may be about to count on this copy.
      this.control.announcer.announce();
    } finally {
      hold.release();
    }
  }

  private async report(toReach: Peer | undefined): Promise<Report> {
    const problems = toReach && (await this.network?.tryPorts(toReach));
    return { figures: this.figures?.(), reached: problems && { control: !problems.control, blocks: !problems.blocks } };
  }

  private recheck(key: string): void {
    const entry = this.store.catalog.byKey(key);
    this.log.warn({ key }, 'a peer could not be sent a sound block; checking the copy here');
    this.transfers.get(key)?.suspect();
    if (entry) this.store.files.rehash(entry).catch((err) => this.log.error({ err, key }, 'cannot check the copy'));
  }

  private async openSource({ key, cid, background }: Subscription): Promise<BlockSource | undefined> {
    const entry = this.store.catalog.byKey(cid ?? key);
    if (!entry) {
      const transfer = this.transfers.get(key);
      if (!background) transfer?.hurry();
      return transfer?.file.openBlocks();
    }
    const failed = (error: unknown): never => {
      this.recheck(entry.cid);
      throw error;
    };
    // An open file can be read to its end even if it is evicted meanwhile.
    const hold = this.store.pins.hold();
    try {
      const source =
        (await this.store.files.find(entry.cid, hold)) && (await this.store.files.openBlocks(entry).catch(failed));
      return source && { ...source, read: (index) => source.read(index).catch(failed) };
    } finally {
      hold.release();
    }
  }
}

/** A cluster of one has nobody to use them on. */
function noSockets(): Sockets {
  return {
    self: { id: randomUUID(), host: 'localhost', port: 0 },
    transmit() {},
    disconnect() {},
    dial() {},
    resolve() {},
  };
}
