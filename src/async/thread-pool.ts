/** Starts worker threads on first use, lends each to one job at a time, and ends those that are idle or fail. */

import { Worker } from 'node:worker_threads';
import { DcacheError, type ErrorCode } from '../api/errors.ts';

/** Starting a thread takes tens of milliseconds; keeping one takes over 10 MiB. */
const IDLE_TIMEOUT_MS = 10_000;
/** A busy thread settles at about 25 MiB, so a burst of jobs leaves no more behind than two jobs need. */
const MAX_IDLE_THREADS = 4;
/** Calls make only short-lived garbage, for which V8 would otherwise grow each thread by 48 MiB. */
const YOUNG_HEAP_MIB = 8;

/** A thread runs the methods of such an object. Every argument and result must be cloneable. */
export type Methods<Api> = Record<keyof Api, (...args: never[]) => unknown>;

export interface Call<Api> {
  readonly method: keyof Api;
  readonly args: readonly unknown[];
}

export type Reply =
  | { readonly type: 'progress'; readonly total: number }
  | { readonly type: 'done'; readonly result: unknown }
  | { readonly type: 'failed'; readonly code: ErrorCode; readonly message: string; readonly cause: unknown };

type Result<Method extends (...args: never[]) => unknown> = Awaited<ReturnType<Method>>;

export class Thread<Api extends Methods<Api>> {
  /** This is called when the running method reports a total. */
  onProgress: ((total: number) => void) | undefined;
  readonly #worker: Worker;
  #running: { resolve(result: unknown): void; reject(error: unknown): void } | undefined;
  #exitError: Error | undefined;

  constructor(url: URL, workerData: unknown) {
    this.#worker = new Worker(url, { workerData, resourceLimits: { maxYoungGenerationSizeMb: YOUNG_HEAP_MIB } })
      .on('message', (reply: Reply) => this.#receive(reply))
      .on('error', (error) => this.#exit(error))
      .on('exit', () => this.#exit(new Error('the worker thread ended')));
  }

  get alive(): boolean {
    return this.#exitError === undefined;
  }

  run<Name extends keyof Api>(method: Name, ...args: Parameters<Api[Name]>): Promise<Result<Api[Name]>> {
    return new Promise<unknown>((resolve, reject) => {
      if (this.#exitError !== undefined) throw this.#exitError;
      this.#running = { resolve, reject };
      this.#worker.postMessage({ method, args } satisfies Call<Api>);
    }) as Promise<Result<Api[Name]>>;
  }

  /** An idle thread does not keep the process alive. */
  setIdle(idle: boolean): void {
    if (idle) this.#worker.unref();
    else this.#worker.ref();
  }

  /** Interrupts whatever the thread is doing, and closes the files that it opened. */
  async end(): Promise<void> {
    await this.#worker.terminate();
  }

  #receive(reply: Reply): void {
    if (reply.type === 'progress') this.onProgress?.(reply.total);
    else if (reply.type === 'done') this.#running?.resolve(reply.result);
    else this.#running?.reject(new DcacheError(reply.code, reply.message, { cause: reply.cause }));
  }

  #exit(error: Error): void {
    this.#exitError ??= error;
    this.#running?.reject(this.#exitError);
  }
}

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
    return this.lend(new AbortController().signal, (take) => take().run(method, ...args));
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
      if (idle.thread.alive) return idle.thread;
    }
    return new Thread(this.workerUrl, this.workerData);
  }

  #release(thread: Thread<Api>): void {
    const idle = { thread, timer: setTimeout(() => this.#retireOldest(), IDLE_TIMEOUT_MS).unref() };
    thread.onProgress = undefined;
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
