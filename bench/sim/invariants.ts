/**
 * Checks the swarm's invariants at every step of a run: on each message that an agent sends, each command to a data plane,
 * and each promise that ends. It judges by the simulator's own state, and a violation ends the run.
 */
import type { Peer } from '../../src/cluster/address.ts';
import type { Message, MessageOf } from '../../src/scheduler/scheduler-messages.ts';
import type { Command } from '../../src/transfer/data-plane.ts';
import type { SimAgent } from './agent.ts';
import type { SimDataPlane } from './sim-data-plane.ts';
import type { World } from './world.ts';

export class Invariants {
  /** The downloads that a coordinator has told to read. */
  private readonly readers = new WeakSet<SimDataPlane>();
  /** Each download's latest parents, with the coordinator that gave them. */
  private readonly placements = new WeakMap<SimDataPlane, { coordinator: SimAgent; parents: readonly Peer[] }>();
  /** The downloads that have been given parents in this step. */
  private readonly placed = new Set<SimDataPlane>();

  constructor(private readonly world: World) {}

  sent(from: SimAgent, to: Peer, message: Message): void {
    if (message.type === 'have') this.checkCopies(from, message);
    if (message.type !== 'read' && message.type !== 'follow') return;
    const download = this.downloadOf(to, message.key);
    if (!download) return;
    if (message.type === 'read') {
      this.checkOneReader(download);
      this.readers.add(download);
    } else this.placed.add(download);
    this.placements.set(download, { coordinator: from, parents: message.type === 'read' ? [] : message.parents });
  }

  /** One step may change a plan in several places, so the plan is judged once the step is over. */
  stepEnded(): void {
    if (this.placed.size === 0) return;
    for (const stripe of [0, 1]) {
      const rooted = new Set<SimDataPlane>();
      for (const download of this.placed) this.checkNoCycle(download, stripe, rooted);
    }
    this.placed.clear();
  }

  commanded(download: SimDataPlane, command: Command): void {
    const { agent, file, connections } = download;
    const check = (holds: boolean, invariant: string) => this.check(holds, agent, invariant);
    check(!download.isClosed, 'no command follows close');
    if (command.type === 'read') {
      check(this.readers.has(download), "a node reads the origin only on a coordinator's order");
      check(connections.size === 0, 'a reader has no other source');
    } else if (command.type === 'subscribe') {
      const isOtherStripe = ({ first, step }: { first: number; step: number }) =>
        step === 2 && command.step === 2 && first % 2 !== command.stripe;
      check([...connections.values()].every(isOtherStripe), 'each block has one source at a time');
    } else if (command.type === 'publish') check(download.isWhole, 'only a whole file is published');
    else if (command.type === 'close' && !command.failure)
      check(agent.cache.has(file.content.cid), 'a transfer succeeds only if the file is in the cache');
  }

  promisesEnded(agent: SimAgent, cid: string): void {
    const keeps = (other: SimAgent) => other.cache !== agent.cache && other.locks.holding(cid).length > 0;
    const isSafe = agent.locks.holding(cid).length === 0 || [...this.world.agents.values()].some(keeps);
    this.check(isSafe, agent, 'a promised copy is given up only if another node keeps one');
  }

  private checkCopies(holder: SimAgent, { copies }: MessageOf<'have'>): void {
    for (const { content } of copies)
      this.check(holder.cache.has(content.cid), holder, 'a node announces only what it has');
  }

  /** A fault, or a demotion, may leave an earlier reader running for a while. */
  private checkOneReader(download: SimDataPlane): void {
    const { world } = this;
    if (world.hasHadFaults || world.warnings.length > 0) return;
    const isReading = ({ downloads }: SimAgent) => downloads.get(download.file.key)?.transfer.isReading;
    const others = [...world.agents.values()].filter((agent) => agent !== download.agent);
    this.check(!others.some(isReading), download.agent, 'without faults, a key has one reader at a time');
  }

  /** Follows one stripe up the plan. `rooted` has the downloads from which that is known to end. */
  private checkNoCycle(start: SimDataPlane, stripe: number, rooted: Set<SimDataPlane>): void {
    const path = new Set<SimDataPlane>();
    const { coordinator } = this.placements.get(start) ?? {};
    for (let download: SimDataPlane | undefined = start; download && !rooted.has(download); ) {
      this.check(!path.has(download), download.agent, 'a plan has no cycle');
      path.add(download);
      const placement = this.placements.get(download);
      const parent: Peer | undefined = placement?.coordinator === coordinator ? placement?.parents[stripe] : undefined;
      download = parent && this.downloadOf(parent, start.file.key);
    }
    for (const download of path) rooted.add(download);
  }

  private downloadOf({ id }: Peer, key: string): SimDataPlane | undefined {
    return this.world.agents.get(id)?.downloads.get(key);
  }

  private check(holds: boolean, { self }: SimAgent, invariant: string): void {
    const { clock, options } = this.world;
    if (!holds)
      throw new Error(`${self.host} broke an invariant at ${clock.nowMs} ms (seed ${options.seed}): ${invariant}`);
  }
}
