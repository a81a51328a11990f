/** A node's part in the cluster: runs its transfers, serves its peers, and joins the control plane to real sockets. */
import { randomUUID } from 'node:crypto';
import type { Logger } from 'pino';
import type { BlockPool } from '../content/block.ts';
import type { BlockSource } from '../content/source.ts';
import { systemClock } from '../model/clock.ts';
import { DcacheError, type ErrorCode } from '../model/errors.ts';
import type { Peer } from '../net/address.ts';
import type { Errand, Send, Subscription } from '../net/messages.ts';
import { contentOf } from '../store/catalog.ts';
import type { Store } from '../store/store.ts';
import { ControlPlane } from './control-plane.ts';
import type { RunErrand } from './errands.ts';
import type { Network, NetworkOptions } from './network.ts';
import { Transfer, type Wanted } from './transfer.ts';

export class Swarm {
  readonly self: Peer;
  readonly transfers = new Map<string, Transfer>();
  /** Set by the agent, which alone knows how to unpack. */
  runErrand: RunErrand = () => Promise.reject(new DcacheError('NO_AGENT', 'the agent is starting'));
  private readonly control: ControlPlane;

  private constructor(
    readonly network: Network | undefined,
    private readonly store: Store,
    private readonly pool: BlockPool,
    private readonly log: Logger,
  ) {
    this.self = network?.links.self ?? { id: randomUUID(), host: 'localhost', port: 0 };
    const send: Send = (to, message) => {
      if (to.id === this.self.id) queueMicrotask(() => this.control.receive(this.self, message));
      else network?.links.send(to, message);
    };
    this.control = new ControlPlane({ self: this.self, send, clock: systemClock, random: Math.random }, (errand) =>
      this.runErrand(errand),
    );
  }

  /** With no options, the agent is a cluster of one, and opens no port. */
  static async start(options: NetworkOptions | undefined, store: Store, pool: BlockPool, log: Logger): Promise<Swarm> {
    const network = options && (await (await import('./network.ts')).Network.create(options, pool, log));
    const swarm = new Swarm(network, store, pool, log);
    swarm.announceStore();
    if (network) await network.start(swarm.control, (subscription) => swarm.openSource(subscription));
    else swarm.control.markJoined();
    return swarm;
  }

  get hasJoined(): boolean {
    return this.control.hasJoined;
  }

  members(): Peer[] {
    return this.control.membership.members();
  }

  /** The key's running transfer, or a new one. */
  transfer(wanted: Wanted): Transfer {
    const { control, store, pool, log } = this;
    const ended = () => this.transfers.delete(wanted.key);
    const transfer =
      this.transfers.get(wanted.key) ??
      new Transfer(wanted, { control, store, pool, log, client: this.network?.client, ended });
    this.transfers.set(wanted.key, transfer);
    return transfer;
  }

  /** A version for a file that has none, shared with the nodes that ask at about the same time. */
  standInVersion(key: string): Promise<string> {
    return new Promise((resolve) => this.control.whenJoined(() => this.control.rounds.next(key, resolve)));
  }

  /** Resolves with the code of the member's failure, if any. */
  sendErrand(member: Peer, errand: Errand): Promise<ErrorCode | undefined> {
    return this.control.errands.send(member, errand);
  }

  async close(): Promise<void> {
    const transfers = [...this.transfers.values()];
    this.control.leave();
    for (const transfer of transfers) transfer.fail(new DcacheError('NO_AGENT', 'the agent is stopping'));
    await Promise.allSettled(transfers.map(({ result }) => result));
    await this.network?.close();
  }

  private announceStore(): void {
    const { catalog } = this.store;
    const { announcer } = this.control;
    for (const entry of catalog.entries.values()) {
      for (const key of [entry.cid, ...entry.keys]) announcer.add(key, contentOf(entry));
    }
    catalog.on('keyAdded', (key, content) => announcer.add(key, content));
    catalog.on('keyRemoved', (key) => announcer.remove(key));
  }

  private async openSource({ key, cid }: Subscription): Promise<BlockSource | undefined> {
    const entry = this.store.catalog.byKey(cid ?? key);
    if (!entry) return this.transfers.get(key)?.file.openBlocks();
    // An open file can be read to its end even if it is evicted meanwhile.
    const hold = this.store.pins.hold();
    try {
      return (await this.store.files.find(entry.cid, hold)) && (await this.store.files.openBlocks(entry));
    } finally {
      hold.release();
    }
  }
}
