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
