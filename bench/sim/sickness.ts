/** Faults that leave an agent answering its peers, and too slow to be of use to them. */
import type { SimAgent } from './agent.ts';
import type { World } from './world.ts';

/** An agent takes this many blocks before it waits for its disk. */
const UNWRITTEN_BLOCKS = 16;
const PAUSES = { periodMs: 400, runsMs: 20 };

/** A file system that takes no more writes. */
export class FrozenDisk {
  private roomBlocks = UNWRITTEN_BLOCKS;
  private readonly waiting: (() => void)[] = [];

  constructor(
    private readonly agent: SimAgent,
    private readonly world: World,
  ) {
    world.flows.nodes.isInTrouble.set(agent.row, 1);
    world.frozenDisks.set(agent, this);
  }

  /** The agent has stopped taking blocks. */
  get isFull(): boolean {
    return this.roomBlocks === 0;
  }

  offer(take: () => void): void {
    if (this.isFull) this.waiting.push(take);
    else {
      this.roomBlocks--;
      take();
    }
  }

  thaw(): void {
    this.world.frozenDisks.delete(this.agent);
    for (const take of this.waiting) this.agent.loop.run(take);
  }
}

/** Gives the agent a twentieth of the CPU, in short turns, until the returned function is called. */
export function pauseOften(agent: SimAgent, { clock }: World): () => void {
  let isOver = false;
  const pause = () => {
    if (isOver) return;
    agent.freeze();
    clock.after(PAUSES.periodMs - PAUSES.runsMs, () => agent.recover());
    clock.after(PAUSES.periodMs, pause);
  };
  pause();
  return () => {
    isOver = true;
  };
}
