/** The data threads that are running. They share out the calls, and hold the block port in place of the main thread. */
import type { Result } from '../../async/channel.ts';
import { sharedIntegers } from '../../async/shared-memory.ts';
import { Thread } from '../../async/thread.ts';
import { allowManyListeners } from '../../async/waiting.ts';
import type { BlockPort } from '../../transport/blocks/block-port.ts';
import type { MainApi, WorkerApi, WorkerData } from './data-methods.ts';

/** With V8's smallest young generation, a thread frees the buffers of an origin's replies sooner. */
const YOUNG_HEAP_MIB = 3;

export interface GroupOptions {
  /** The URL of the built `data-worker.ts`. */
  readonly workerUrl: URL;
  readonly count: number;
  readonly workerData: Omit<WorkerData, 'count'>;
  readonly mainApi: MainApi;
  /** An agent that has no peers has no port. */
  readonly network: { readonly blockPort: BlockPort | undefined } | undefined;
}

export class ThreadGroup {
  private readonly threads: { readonly thread: Thread<WorkerApi>; calls: number }[] = [];
  private readonly retiring = new AbortController();
  private serving: Promise<unknown> | undefined;
  private isRunning = false;

  private constructor(private readonly options: GroupOptions) {}

  static async start(options: GroupOptions): Promise<ThreadGroup> {
    const group = new ThreadGroup(options);
    try {
      await group.start();
      return group;
    } catch (error) {
      await group.end();
      throw error;
    }
  }

  get count(): number {
    return this.threads.length;
  }

  /** Calls the thread that has the fewest calls under way. Among equals that is the first, whose connections are kept. */
  call<Name extends keyof WorkerApi>(
    method: Name,
    ...args: Parameters<WorkerApi[Name]>
  ): Promise<Result<WorkerApi[Name]>> {
    const chosen = this.threads.reduce((least, next) => (next.calls < least.calls ? next : least));
    chosen.calls++;
    return chosen.thread.call(method, ...args).finally(() => chosen.calls--);
  }

  /** Gives the port and its children back to the main thread, and ends once each child has left or has timed out. */
  async retire(): Promise<void> {
    this.options.network?.blockPort?.resume();
    this.retiring.abort();
    await this.serving;
    await this.end();
  }

  async end(): Promise<void> {
    this.isRunning = false;
    await Promise.all(this.threads.map(({ thread }) => thread.end()));
  }

  private async start(): Promise<void> {
    const { workerUrl, count, workerData, mainApi, network } = this.options;
    const port = network?.blockPort;
    while (this.count < count)
      this.threads.push({ thread: new Thread(workerUrl, { ...workerData, count }, mainApi, YOUNG_HEAP_MIB), calls: 0 });
    await Promise.all(this.threads.map(({ thread }) => thread.call('ready')));
    this.isRunning = true;
    for (const { thread } of this.threads) void thread.ended.then(this.crash);
    if (!port?.isShared) return;
    const turns = { threadCount: count, accepted: sharedIntegers(1) };
    const signal = allowManyListeners(this.retiring.signal);
    const serve = (thread: Thread<WorkerApi>) => thread.call('serve', turns, signal);
    this.serving = Promise.all(this.threads.map(({ thread }) => serve(thread).catch(this.crash)));
    port.pause();
  }

  /** The blocks that a dead thread had claimed would never be written, so its failure is the agent's, as the main thread's is. */
  private readonly crash = (cause: unknown): void => {
    if (!this.isRunning) return;
    // A promise's rejection would only be logged.
    process.nextTick(() => {
      throw new Error('a data thread has failed', { cause });
    });
  };
}
