/** Runs a few pieces of work at a time. It takes callbacks, since promises do not run under the simulator's virtual clock. */

export class WorkQueue<Item> {
  private readonly waiting = new Set<Item>();
  private readonly onceIdle: (() => void)[] = [];
  private running = 0;
  private isStarting = false;

  constructor(
    private readonly concurrency: number,
    private readonly work: (item: Item, done: () => void) => void,
  ) {}

  /** An item that is waiting already keeps its place. */
  add(items: Iterable<Item>, whenIdle?: () => void): void {
    for (const item of items) this.waiting.add(item);
    if (whenIdle) this.onceIdle.push(whenIdle);
    this.start();
  }

  private start(): void {
    // Work that ends at once must not deepen the stack with each item.
    if (this.isStarting) return;
    this.isStarting = true;
    try {
      for (const item of this.waiting) {
        if (this.running === this.concurrency) return;
        this.waiting.delete(item);
        this.running++;
        this.work(item, () => {
          this.running--;
          this.start();
        });
      }
    } finally {
      this.isStarting = false;
    }
    if (this.running === 0) for (const call of this.onceIdle.splice(0)) call();
  }
}
