/** A node's part in the cluster: runs its transfers, serves its peers, and joins the control plane to real sockets. */
import { randomUUID } from 'node:crypto';
import { setMaxListeners } from 'node:events';
import pLimit from 'p-limit';
import type { Logger } from 'pino';
import type { BlockPool } from '../content/block.ts';
import type { BlockSource } from '../content/source.ts';
import { systemClock } from '../model/clock.ts';
import { classify, DcacheError, type ErrorCode } from '../model/errors.ts';
import { unlessAborted } from '../model/waiting.ts';
import { formatAddress, type Peer } from '../net/address.ts';
import type { Errand, Send, Subscription } from '../net/messages.ts';
import { RightOfWay } from '../net/right-of-way.ts';
import { contentOf } from '../store/catalog.ts';
import type { Entry } from '../store/entry.ts';
import type { Store } from '../store/store.ts';
import { ControlPlane } from './control-plane.ts';
import { isCidKey } from './keys.ts';
import type { Network, NetworkOptions } from './network.ts';
import { Transfer, type Wanted } from './transfer.ts';

const DEFAULT_REPLICAS = 3;
/** How long a stopping agent spends on what only it has. The copy stays on its disk in any case. */
const HAND_ON_TIMEOUT_MS = 3000;
/** Background replicas that arrive at once. */
const CONCURRENT_REPLICAS = 4;

export type RunErrand = (errand: Errand) => Promise<void>;

export class Swarm {
  readonly self: Peer;
  readonly transfers = new Map<string, Transfer>();
  /** Set by the agent, which alone knows how to unpack. */
  runErrand: RunErrand = () => Promise.reject(new DcacheError('NO_AGENT', 'the agent is starting'));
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
    this.self = network?.links.self ?? { id: randomUUID(), host: 'localhost', port: 0 };
    const send: Send = (to, message) => {
      if (to.id === this.self.id) queueMicrotask(() => this.control.receive(this.self, message));
      else network?.links.send(to, message);
    };
    const disconnect = (peer: Peer) => network?.links.disconnect(peer);
    const warn = (peer: Peer, verdict: string) => log.warn({ peer: peer.id }, `${formatAddress(peer)} ${verdict}`);
    setMaxListeners(0, this.stopping.signal);
    this.control = new ControlPlane(
      { self: this.self, send, disconnect, warn, clock: systemClock, random: Math.random },
      {
        replicas: options ? (options.replicas ?? DEFAULT_REPLICAS) : 1,
        runErrand: (errand, done) =>
          (errand.replica ? this.takeReplica(errand) : this.runErrand(errand)).then(
            () => done(),
            (error) => done(classify(error).code),
          ),
        keysOf: (cid) => store.catalog.entries.get(cid)?.keys ?? [],
        recheck: (key) => this.recheck(key),
      },
    );
  }

  /** With no options, the agent is a cluster of one, and opens no port. */
  static async start(options: NetworkOptions | undefined, store: Store, pool: BlockPool, log: Logger): Promise<Swarm> {
    const network = options && (await (await import('./network.ts')).Network.create(options, pool, log));
    const swarm = new Swarm(network, options, store, pool, log);
    swarm.announceStore();
    if (network) await network.start(swarm.control, (subscription) => swarm.openSource(subscription));
    else swarm.control.markJoined();
    return swarm;
  }

  get hasJoined(): boolean {
    return this.control.hasJoined;
  }

  joined(): Promise<void> {
    return new Promise((resolve) => this.control.whenJoined(resolve));
  }

  members(): Peer[] {
    return this.control.membership.members();
  }

  /** The key's running transfer, or a new one. */
  transfer(wanted: Wanted): Transfer {
    const { control, store, pool, downlink, log } = this;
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
    for (const entry of catalog.entries.values()) {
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
