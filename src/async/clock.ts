/** Time as an argument, so that the same decisions run under a real and a virtual clock. */

export type Cancel = () => void;

export interface Clock {
  nowMs(): number;
  after(delayMs: number, action: () => void): Cancel;
}

export const systemClock: Clock = {
  nowMs: () => performance.now(),
  after(delayMs, action) {
    // Timers run before pending input is read. Going round once more lets an answer that has arrived beat its deadline.
    let immediate: NodeJS.Immediate | undefined;
    const soon = () => {
      immediate = setImmediate(action);
    };
    const timer = delayMs > 0 ? setTimeout(soon, delayMs) : void soon();
    return () => {
      clearTimeout(timer);
      clearImmediate(immediate);
    };
  },
};

export function every(clock: Clock, periodMs: number, action: () => void): Cancel {
  const tick = () => {
    cancel = clock.after(periodMs, tick);
    action();
  };
  let cancel = clock.after(periodMs, tick);
  return () => cancel();
}

/** The most that one stall of this process counts for in `afterRunning`. */
const STEP_MS = 200;

/** A deadline for a peer. It is counted in short steps, so that time in which this process did not run is left out. */
export function afterRunning(clock: Clock, delayMs: number, action: () => void): Cancel {
  const step = (leftMs: number): Cancel =>
    clock.after(Math.min(leftMs, STEP_MS), () => {
      if (leftMs > STEP_MS) cancel = step(leftMs - STEP_MS);
      else action();
    });
  let cancel = step(delayMs);
  return () => cancel();
}

/** At most one pending action. */
export class Alarm {
  private cancel: Cancel | undefined;

  constructor(private readonly clock: Clock) {}

  get isPending(): boolean {
    return this.cancel !== undefined;
  }

  /** Replaces whatever was pending. */
  set(delayMs: number, action: () => void): void {
    this.clear();
    this.cancel = this.clock.after(delayMs, () => {
      this.cancel = undefined;
      action();
    });
  }

  /** Leaves a pending action as it is. */
  ensure(delayMs: number, action: () => void): void {
    if (!this.cancel) this.set(delayMs, action);
  }

  clear(): void {
    this.cancel?.();
    this.cancel = undefined;
  }
}

/** At most one pending action for each id. */
export class Timers {
  private readonly cancels = new Map<string, Cancel>();

  set(id: string, cancel: Cancel): void {
    this.clear(id);
    this.cancels.set(id, cancel);
  }

  clear(id: string): void {
    this.cancels.get(id)?.();
    this.cancels.delete(id);
  }

  clearAll(): void {
    for (const id of this.cancels.keys()) this.clear(id);
  }
}
