/** An agent's two ports and its seeds. Only an agent that has a cluster key loads this, and libp2p with it. */
import type { Logger } from 'pino';
import { Seeds } from '../cluster/seeds.ts';
import type { BlockPool } from '../content/block.ts';
import type { NodeFigures } from '../model/api.ts';
import { messageOf } from '../model/errors.ts';
import { Condition } from '../model/waiting.ts';
import { type Address, blockAddress, formatAddress, type Peer } from '../net/address.ts';
import { BlockClient } from '../net/block-client.ts';
import { BlockServer, type OpenSource } from '../net/block-server.ts';
import type { ClusterKey } from '../net/cluster-key.ts';
import { Inquiries } from '../net/inquiries.ts';
import { Links } from '../net/links.ts';
import type { ControlPlane } from './control-plane.ts';

const GREETING_TIMEOUT_MS = 5000;

export interface NetworkOptions {
  key: ClusterKey;
  listen: Address;
  advertise: string | undefined;
  seeds: readonly Address[];
  /** Greeted at the start, if the seeds have led to nobody. */
  acquaintances?: readonly Address[];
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
  readonly inquiries: Inquiries;
  /** Set by the agent. */
  figures: (() => NodeFigures) | undefined;
  private server: BlockServer | undefined;
  private seeds: Seeds | undefined;
  /** Seeds that have been greeted, and have not yet answered with their members. */
  private readonly awaited = new Set<string>();
  private readonly answered = new Condition();

  private constructor(
    readonly links: Links,
    private readonly options: NetworkOptions,
    private readonly pool: BlockPool,
    private readonly log: Logger,
  ) {
    this.client = new BlockClient(options.key.blocks, pool);
    this.inquiries = new Inquiries((to, message) => links.send(to, message), {
      figures: () => this.figures?.(),
      reach: (peer) => this.tryPorts(peer).then(({ control, blocks }) => ({ control: !control, blocks: !blocks })),
    });
  }

  static async create(options: NetworkOptions, pool: BlockPool, log: Logger): Promise<Network> {
    const { listen, key } = options;
    const advertise = options.advertise ?? (['0.0.0.0', '::'].includes(listen.host) ? undefined : listen.host);
    return new Network(await Links.create({ listen, advertise, key: key.control }), options, pool, log);
  }

  get seedProblems(): Record<string, string> {
    return Object.fromEntries(this.seeds?.problems ?? []);
  }

  replaceSeeds(seeds: readonly Address[]): void {
    this.seeds?.replace(seeds);
  }

  /** Greets the seeds now, and returns what is wrong with them. */
  async trySeeds(): Promise<Record<string, string>> {
    await this.seeds?.greetSeeds(performance.now() + GREETING_TIMEOUT_MS);
    return this.seedProblems;
  }

  /** What is wrong with each of the peer's ports, if anything. */
  async tryPorts(peer: Peer): Promise<{ control?: string; blocks?: string }> {
    const [control, blocks] = await Promise.all([
      this.links.identify(peer).then((id) => (id === peer.id ? undefined : 'another agent answers there'), messageOf),
      this.client.knock(peer).then(() => undefined, messageOf),
    ]);
    return { control, blocks };
  }

  /** Resolves once both ports are open. Joining goes on in the background. */
  async start(control: ControlPlane, openSource: OpenSource): Promise<void> {
    this.server = new BlockServer(this.options.key.blocks, this.pool, openSource, this.options.uploadBytesPerSecond);
    await this.server.listen(blockAddress(this.options.listen));
    await this.links.listen({
      received: (from, message) => {
        control.receive(from, message);
        if (message.type === 'inquiry' || message.type === 'report') void this.inquiries.receive(from, message);
        if (message.type === 'members' && this.awaited.delete(from.id)) this.answered.notify();
      },
      broken: (peer) => control.linkBroke(peer),
      unreachable: (peer, reason) => {
        this.log.warn(`cannot reach ${formatAddress(peer)}: ${reason}`);
        control.unreachable(peer);
        this.inquiries.unreachable(peer);
      },
    });
    const contact = {
      isMember: (id: string) => control.membership.isMember(id),
      greet: (seed: Address) => this.greet(seed, control),
    };
    this.seeds = new Seeds(this.options.seeds, contact, this.log);
    void this.seeds.join().then(async (joined) => {
      if (!joined) return;
      const acquaintances = control.membership.members().length > 1 ? [] : (this.options.acquaintances ?? []);
      await Promise.any(acquaintances.map((address) => this.greet(address, control))).catch(() => {});
      control.markJoined();
    });
  }

  async close(): Promise<void> {
    this.seeds?.stop();
    this.server?.close();
    await this.links.close();
  }

  private async greet(address: Address, control: ControlPlane): Promise<Peer> {
    const seed = await this.links.dial(address);
    if (seed.id === this.links.self.id) return seed;
    this.awaited.add(seed.id);
    control.membership.greet(seed);
    await this.answered
      .until(() => !this.awaited.has(seed.id), AbortSignal.timeout(GREETING_TIMEOUT_MS))
      .finally(() => this.awaited.delete(seed.id));
    return seed;
  }
}
