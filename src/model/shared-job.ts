/** Work that several callers wait for. One that gives up stops nothing, and when the last does, the work is aborted. */
import { unlessAborted } from './waiting.ts';

export class SharedJob {
  /** Never rejects. */
  readonly ended: Promise<void>;
  private readonly result: Promise<void>;
  private readonly stop = new AbortController();
  private callerCount = 0;

  constructor(work: (signal: AbortSignal) => Promise<void>) {
    this.result = work(this.stop.signal);
    const end = () => this.stop.abort();
    this.ended = this.result.then(end, end);
  }

  /** Whether a new caller may still join. */
  get isRunning(): boolean {
    return !this.stop.signal.aborted;
  }

  async wait(signal: AbortSignal): Promise<void> {
    this.callerCount++;
    try {
      await unlessAborted(this.result, signal);
    } finally {
      if (--this.callerCount === 0) this.stop.abort();
    }
  }
}
