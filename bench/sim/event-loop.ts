/** One process's turn-taking: its callbacks run in order, when its thread is free, and not while it is frozen. */
import type { Cancel, Clock } from '../../src/async/clock.ts';
import type { World } from './world.ts';

export class EventLoop implements Clock {
  readonly thread: number;
  isDead = false;
  private frozenAtMs: number | undefined;
  private earlierFrozenMs = 0;
  private readonly queue: { readyAtMs: number; action: () => void }[] = [];
  private isAwaited = false;

  constructor(private readonly world: World) {
    this.thread = world.hardware.addThread();
  }

  get isFrozen(): boolean {
    return this.frozenAtMs !== undefined;
  }

  set isFrozen(isFrozen: boolean) {
    this.earlierFrozenMs = this.frozenMs;
    this.frozenAtMs = isFrozen ? this.nowMs() : undefined;
  }

  /** In all, so far. */
  get frozenMs(): number {
    return this.earlierFrozenMs + this.nowMs() - (this.frozenAtMs ?? this.nowMs());
  }

  nowMs(): number {
    return this.world.clock.nowMs;
  }

  after(delayMs: number, action: () => void): Cancel {
    let isCancelled = false;
    const run = () => isCancelled || action();
    if (delayMs > 0) this.world.clock.after(delayMs, () => isCancelled || this.run(run));
    else this.run(run);
    return () => {
      isCancelled = true;
    };
  }

  /** Runs the action once the thread has done all its earlier work, and this much more. */
  run(action: () => void, costMs = 0): void {
    if (this.isDead) return;
    const readyAtMs =
      costMs > 0 ? this.work(costMs) : Math.max(this.nowMs(), this.world.hardware.freeAtMs(this.thread));
    this.queue.push({ readyAtMs, action });
    this.wake();
  }

  /** Returns when the thread will have done this much more. */
  work(costMs: number): number {
    return this.world.hardware.work(this.thread, costMs);
  }

  thaw(): void {
    this.isFrozen = false;
    this.wake();
  }

  private wake(): void {
    const [next] = this.queue;
    if (!next || this.isAwaited || this.isFrozen) return;
    this.isAwaited = true;
    this.world.clock.at(next.readyAtMs, this.turn);
  }

  private readonly turn = (): void => {
    const waiting = this.isFrozen ? 0 : this.queue.findIndex(({ readyAtMs }) => readyAtMs > this.nowMs());
    for (const { action } of this.queue.splice(0, waiting < 0 ? Infinity : waiting)) {
      if (!this.isDead) action();
      this.world.invariants.stepEnded();
    }
    this.isAwaited = false;
    this.wake();
  };
}
