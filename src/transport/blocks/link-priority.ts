/** Lets background copies use a link only while no task is waiting on it. */
import { Condition } from '../../async/waiting.ts';

/** A background copy still gets a block this often, so that it never looks stalled and always ends. */
const MAX_YIELD_MS = 1000;

export class LinkPriority {
  private tasks = 0;
  private readonly changed = new Condition();

  /** Makes background copies yield until the returned function is called. */
  beginTask(): () => void {
    this.tasks++;
    return () => {
      this.tasks--;
      this.changed.notify();
    };
  }

  /** What a background copy waits for before each block, if anything. */
  yieldToTasks(): Promise<void> | undefined {
    if (this.tasks === 0) return undefined;
    return this.changed.until(() => this.tasks === 0, AbortSignal.timeout(MAX_YIELD_MS)).catch(() => {});
  }
}
