/** Measures the time in which this process does not run, which only a timer that fires late can show. */

/** The process may have run for this much of a late tick, so it must be small beside a cgroup's period of 100 ms. */
const TICK_MS = 20;
/** A tick that takes longer than this was held up. */
const MAX_TICK_MS = 2 * TICK_MS;

/** A watcher is told how long each tick took, and for how much of that the process did not run. */
type OnTick = (elapsedMs: number, stalledMs: number) => void;

/** The meter ticks only while it is watched, so an idle agent pays nothing. */
export class StallMeter {
  private readonly watchers = new Set<OnTick>();
  private timer: NodeJS.Timeout | undefined;
  private tickedAtMs = 0;

  /** Calls back on every tick, until the returned function is called. */
  watch(onTick: OnTick): () => void {
    if (this.watchers.size === 0) {
      this.tickedAtMs = performance.now();
      this.timer = setInterval(() => this.tick(), TICK_MS);
    }
    this.watchers.add(onTick);
    return () => {
      this.watchers.delete(onTick);
      if (this.watchers.size === 0) clearInterval(this.timer);
    };
  }

  private tick(): void {
    const elapsedMs = performance.now() - this.tickedAtMs;
    this.tickedAtMs += elapsedMs;
    for (const onTick of this.watchers) onTick(elapsedMs, elapsedMs > MAX_TICK_MS ? elapsedMs - TICK_MS : 0);
  }
}
