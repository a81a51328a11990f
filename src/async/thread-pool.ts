/** Starts worker threads on first use, lends each to one job at a time, and ends those that are idle or fail. */

import type { Methods, Result } from './channel.ts';
import { Thread } from './thread.ts';

/** Starting a thread takes tens of milliseconds; keeping one takes over 10 MiB. */
const IDLE_TIMEOUT_MS = 10_000;
/** A busy thread settles at about 25 MiB, so a burst of jobs leaves no more behind than two jobs need. */
const MAX_IDLE_THREADS = 4;

export class ThreadPool<Api extends Methods<Api>> {
  readonly #idle: { thread: Thread<Api>; timer: NodeJS.Timeout }[] = [];

  /** `workerUrl` is that of a built module that calls `serve`. */
  constructor(
    private readonly workerUrl: URL,
    private readonly workerData?: unknown,
  ) {}

  get hasIdle(): boolean {
    return this.#idle.length > 0;
  }

  /** Starts threads that will be needed shortly. */
  warm(count: number): void {
    while (this.#idle.length < count) this.#release(new Thread(this.workerUrl, this.workerData));
  }

  run<Name extends keyof Api>(method: Name, ...args: Parameters<Api[Name]>): Promise<Result<Api[Name]>> {
    return this.lend(new AbortController().signal, (take) => take().call(method, ...args));
  }

  /**
   * Runs `job`, which may `take` threads. If it fails or is aborted they have all stopped before this rejects, since
   * one may be blocked on another or hold a half-written file.
   */
  async lend<T>(signal: AbortSignal, job: (take: () => Thread<Api>) => Promise<T>): Promise<T> {
    signal.throwIfAborted();
    const lent: Thread<Api>[] = [];
    const endAll = () => Promise.all(lent.map((thread) => thread.end()));
    const take = () => {
      signal.throwIfAborted();
      const thread = this.#acquire();
      lent.push(thread);
      return thread;
    };
    signal.addEventListener('abort', endAll);
    try {
      const result = await job(take);
      signal.throwIfAborted();
      for (const thread of lent.toReversed()) this.#release(thread);
      return result;
    } catch (error) {
      const reason = signal.aborted ? signal.reason : error;
      await endAll();
      throw reason;
    } finally {
      signal.removeEventListener('abort', endAll);
    }
  }

  /** Call this once no thread is lent. */
  async close(): Promise<void> {
    const idle = this.#idle.splice(0);
    for (const { timer } of idle) clearTimeout(timer);
    await Promise.all(idle.map(({ thread }) => thread.end()));
  }

  /** The thread that worked last is taken first, so that spare ones time out. */
  #acquire(): Thread<Api> {
    for (let idle = this.#idle.pop(); idle !== undefined; idle = this.#idle.pop()) {
      clearTimeout(idle.timer);
      idle.thread.setIdle(false);
      if (idle.thread.isOpen) return idle.thread;
    }
    return new Thread(this.workerUrl, this.workerData);
  }

  #release(thread: Thread<Api>): void {
    const idle = { thread, timer: setTimeout(() => this.#retireOldest(), IDLE_TIMEOUT_MS).unref() };
    thread.setIdle(true);
    if (this.#idle.push(idle) > MAX_IDLE_THREADS) this.#retireOldest();
  }

  /** The timers expire in the order in which the threads became idle. */
  #retireOldest(): void {
    const oldest = this.#idle.shift();
    clearTimeout(oldest?.timer);
    void oldest?.thread.end();
  }
}
