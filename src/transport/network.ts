/** An agent's two ports. Only an agent that has a cluster key loads this, and libp2p with it. */
import { lookup } from 'node:dns/promises';
import type { Logger } from 'pino';
import { messageOf } from '../api/errors.ts';
import { type Address, blockAddress, type Peer, Refused } from '../cluster/address.ts';
import type { Mesh } from '../cluster/mesh.ts';
import { Busy, type Platform, WrongKey } from '../cluster/platform.ts';
import type { BlockPool } from '../content/block.ts';
import { BlockClient } from './blocks/block-client.ts';
import { BlockServer, type OpenSource } from './blocks/block-server.ts';
import type { ClusterKey } from './cluster-key.ts';
import { HandshakeError, Links } from './control/control-links.ts';
import { FaultLog, type OnFault } from './fault-log.ts';

export type Sockets = Pick<Platform, 'self' | 'transmit' | 'disconnect' | 'dial' | 'resolve'>;

export interface NetworkOptions {
  key: ClusterKey;
  listen: Address;
  advertise: string | undefined;
  seeds: readonly Address[];
  /** Greeted at the start, if the seeds lead to no working cluster. */
  knownPeers?: readonly Address[];
  /** How many copies each file should have; 3 by default. */
  replicas?: number;
  /** False for a node that takes no replicas. */
  holds?: boolean;
  /** In lower case. */
  zone?: string;
  /** Over all children together; no limit by default. */
  uploadBytesPerSecond?: number;
}

export class Network {
  readonly client: BlockClient;
  readonly sockets: Sockets;
  private server: BlockServer | undefined;

  private constructor(
    private readonly links: Links,
    private readonly options: NetworkOptions,
    private readonly pool: BlockPool,
    private readonly onFault: OnFault,
  ) {
    this.client = new BlockClient(options.key.blocks, pool, onFault);
    const failed = (address: Address) => (error: unknown) =>
      onFault(address, 'was sought, and the outcome could not be handled', error);
    this.sockets = {
      self: links.self,
      transmit: (to, posts) => links.send(to, posts),
      disconnect: (peer) => links.disconnect(peer),
      dial: (address, done) => this.dial(address).then(done, done).catch(failed(address)),
      resolve: (name, done) =>
        lookup(name, { all: true })
          .then((all) => done(all.map(({ address }) => address)), done)
          .catch(failed({ host: name, port: options.listen.port })),
    };
  }

  static async create(options: NetworkOptions, pool: BlockPool, log: Logger): Promise<Network> {
    const { listen, key, zone } = options;
    const advertise = options.advertise ?? (['0.0.0.0', '::'].includes(listen.host) ? undefined : listen.host);
    const onFault = new FaultLog(log).report;
    return new Network(
      await Links.create({ listen, advertise, zone, key: key.control, onFault }),
      options,
      pool,
      onFault,
    );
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
  async start(mesh: Mesh, openSource: OpenSource): Promise<void> {
    const { key, uploadBytesPerSecond } = this.options;
    this.server = new BlockServer(key.blocks, this.pool, openSource, uploadBytesPerSecond, this.onFault);
    await this.server.listen(blockAddress(this.options.listen));
    await this.links.listen({
      received: (from, post) => mesh.receive(from, post),
      broken: (peer) => mesh.linkBroke(peer),
      unreachable: (peer, reason) => {
        this.onFault(peer, 'cannot be reached', reason.message);
        mesh.unreachable(peer, reason instanceof Refused);
      },
    });
  }

  async close(): Promise<void> {
    this.server?.close();
    this.client.close();
    await this.links.close();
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
