/** An agent's two ports. Only an agent that has a cluster key loads this, and libp2p with it. */

import { lookup } from 'node:dns/promises';
import { LRUCache } from 'lru-cache';
import type { Logger } from 'pino';
import { messageOf } from '../api/errors.ts';
import { type Address, blockAddress, formatAddress, type Peer, Refused } from '../cluster/address.ts';
import type { Mesh } from '../cluster/mesh.ts';
import { Busy, type Platform, WrongKey } from '../cluster/platform.ts';
import type { Skip } from '../cluster/protocol.ts';
import type { BlockPool } from '../content/block.ts';
import { BlockClient } from './blocks/block-client.ts';
import { BlockPort } from './blocks/block-port.ts';
import { BlockServer, type OpenSource, type ServerSettings, serverSettings } from './blocks/block-server.ts';
import type { ClusterKey } from './cluster-key.ts';
import { ControlLinks, HandshakeError } from './control/control-links.ts';
import { FaultLog, type OnFault } from './fault-log.ts';

/** An agent of another protocol retries its seeds far more often than this, so one that stays silent has gone. */
const INCOMPATIBLE_PEERS = { max: 256, ttl: 2 * 60_000 };

export type Sockets = Pick<Platform, 'self' | 'skipped' | 'transmit' | 'disconnect' | 'dial' | 'resolve'>;

export interface NetworkOptions {
  key: ClusterKey;
  listen: Address;
  advertise: string | undefined;
  seeds: readonly Address[];
  /** These are greeted at the start, if the seeds lead to no working cluster. */
  knownPeers?: readonly Address[];
  replicas?: number;
  /** A node that takes no replicas sets this to false. */
  holds?: boolean;
  /** Zones are in lower case. */
  zone?: string;
  /** The limit is for all children together. */
  uploadBytesPerSecond?: number;
  /** Blocks go unencrypted between this agent and any other that has this too. */
  cleartextBlocks?: boolean;
}

export class Network {
  readonly client: BlockClient;
  readonly sockets: Sockets;
  readonly serverSettings: ServerSettings;
  /** What is wrong with each agent that this one has lately met and cannot work with, by address. */
  readonly incompatiblePeers = new LRUCache<string, string>(INCOMPATIBLE_PEERS);
  /** How many messages were skipped because only a later release knows their type. */
  unknownMessageCount = 0;
  blockPort: BlockPort | undefined;

  private constructor(
    private readonly links: ControlLinks,
    private readonly options: NetworkOptions,
    private readonly pool: BlockPool,
    readonly onFault: OnFault,
  ) {
    this.client = new BlockClient(options.key.blocks, pool, onFault, options.cleartextBlocks);
    this.serverSettings = serverSettings(options.key.blocks, options);
    const failed = (address: Address) => (error: unknown) =>
      onFault(address, 'was sought, and the outcome could not be handled', error);
    this.sockets = {
      self: links.self,
      skipped: (from, skip) => this.noteSkipped(from, skip),
      transmit: (to, messages) => links.send(to, messages),
      disconnect: (peer) => links.disconnect(peer),
      dial: (address, done) => this.dial(address).then(done, done).catch(failed(address)),
      resolve: (name, done) =>
        lookup(name, { all: true })
          .then((all) => done(all.map(({ address }) => address)), done)
          .catch(failed({ host: name, port: options.listen.port })),
    };
  }

  static async create(options: NetworkOptions, pool: BlockPool, log: Logger): Promise<Network> {
    const { listen, key, zone, cleartextBlocks } = options;
    const advertise = options.advertise ?? (['0.0.0.0', '::'].includes(listen.host) ? undefined : listen.host);
    const onFault = new FaultLog(log).report;
    const cleartext = cleartextBlocks || undefined;
    const links = await ControlLinks.create({ listen, advertise, zone, cleartext, key: key.control, onFault });
    return new Network(links, options, pool, onFault);
  }

  /** What is wrong with each of the peer's ports, if anything. */
  async tryPorts(peer: Peer): Promise<{ control?: string; blocks?: string }> {
    const [control, blocks] = await Promise.all([
      this.links.identify(peer).then((id) => (id === peer.id ? undefined : 'another agent answers there'), messageOf),
      this.client.probe(peer).then(() => undefined, messageOf),
    ]);
    return { control, blocks };
  }

  /** Resolves once both ports are open. */
  async start(mesh: Mesh, openSource: OpenSource, hasThreads = false): Promise<void> {
    this.blockPort = new BlockPort(new BlockServer(this.serverSettings, this.pool, openSource, this.onFault));
    await this.blockPort.open(blockAddress(this.options.listen), hasThreads);
    await this.links.listen({
      received: (from, message) => mesh.receive(from, message),
      skipped: this.sockets.skipped,
      greeted: (address, incompatibility) =>
        this.incompatiblePeers.set(formatAddress(address), incompatibility?.message),
      broken: (peer) => mesh.linkBroke(peer),
      unreachable: (peer, reason) => {
        this.onFault(peer, 'cannot be reached', reason.message);
        mesh.unreachable(peer, reason instanceof Refused);
      },
    });
  }

  async close(): Promise<void> {
    this.blockPort?.close();
    this.client.close();
    await this.links.close();
  }

  private noteSkipped(from: Address, skip: Skip): void {
    if ('unknownType' in skip) {
      this.unknownMessageCount++;
      this.onFault(from, 'sent a message that this release does not know, and skips', skip.unknownType);
    } else this.onFault(from, 'sent a message that does not parse', skip.malformed);
  }

  /** On the control port, another key and a swamped agent look alike. The block port refuses another key at once. */
  private async dial(address: Address): Promise<Peer> {
    try {
      return await this.links.dial(address);
    } catch (cause) {
      if (!(cause instanceof HandshakeError)) throw cause;
      const isRefused = await this.client.probe(address).then(
        () => false,
        (error) => error.code !== undefined,
      );
      throw isRefused
        ? new WrongKey(cause.message, { cause })
        : new Busy('it is too busy to answer, or frozen', { cause });
    }
  }
}
