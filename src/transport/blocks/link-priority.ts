/** Lets background copies use a link only while no task is waiting on it, in whichever thread. */
import { sharedIntegers, untilShared } from '../../async/shared-memory.ts';

/** A background copy still gets a block this often, so that it never looks stalled and always ends. */
const MAX_YIELD_MS = 1000;

export class LinkPriority {
  /** The memory holds the number of tasks. */
  constructor(readonly memory = sharedIntegers(1)) {}

  /** Makes background copies yield until the returned function is called. */
  beginTask(): () => void {
    Atomics.add(this.memory, 0, 1);
    return () => {
      if (Atomics.sub(this.memory, 0, 1) === 1) Atomics.notify(this.memory, 0);
    };
  }

  /** What a background copy waits for before each block, if anything. */
  yieldToTasks(): Promise<void> | undefined {
    if (Atomics.load(this.memory, 0) === 0) return undefined;
    const ignore = () => {};
    return untilShared(this.memory, 0, (tasks) => tasks === 0, AbortSignal.timeout(MAX_YIELD_MS)).then(ignore, ignore);
  }
}
