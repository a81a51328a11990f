/** A worker thread, and the channel to it. */
import { Worker } from 'node:worker_threads';
import { Channel, type Methods } from './channel.ts';

/** Calls make only short-lived garbage, for which V8 would otherwise grow each thread by 48 MiB. */
const YOUNG_HEAP_MIB = 8;

export class Thread<Api extends Methods<Api>> extends Channel<Api> {
  /** Resolves with the reason, once the thread has failed or been ended. */
  readonly ended: Promise<Error>;
  readonly #worker: Worker;

  /** The thread may call the methods of `local`. */
  constructor(url: URL, workerData: unknown, local?: object, maxYoungGenerationSizeMb = YOUNG_HEAP_MIB) {
    const worker = new Worker(url, { workerData, resourceLimits: { maxYoungGenerationSizeMb } });
    super(worker, local);
    this.#worker = worker;
    this.ended = new Promise((resolve) => {
      const end = (reason: Error) => {
        this.close(reason);
        resolve(reason);
      };
      worker.on('error', end).on('exit', () => end(new Error('the worker thread ended')));
    });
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
}
