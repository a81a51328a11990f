/** Pipes bytes through shared memory, from the thread that decompresses to the one that writes files. */

import { newWatermark, raise, sleepUntilBeyond, type Watermark } from './watermark.ts';

/** Large files are slow to inflate and small ones are slow to write. A ring this large evens that out. */
const RING_BYTES = 16 * 2 ** 20;
/** No more is handed over at a time, so that neither thread waits long for the other. */
const STEP_BYTES = RING_BYTES / 4;
/** An agent that has unpacked nothing for this long keeps no ring. */
const SPARE_TIMEOUT_MS = 5 * 60_000;

export interface RingBuffer {
  readonly memory: SharedArrayBuffer;
  readonly written: Watermark;
  readonly consumed: Watermark;
}

/**
 * Lends memory again and again. Shared memory is freed only after every thread that saw it has collected its garbage,
 * and V8 does not count it in deciding when to, so rings that were made for each job or thread would pile up.
 */
export class RingBufferPool {
  readonly #spare: SharedArrayBuffer[] = [];
  readonly #letGo = setTimeout(() => this.#spare.splice(0), SPARE_TIMEOUT_MS).unref();

  /** `job` may `take` an empty ring. No thread may be using it once the job has ended. */
  async lend<T>(job: (take: () => RingBuffer) => Promise<T>): Promise<T> {
    const lent: SharedArrayBuffer[] = [];
    try {
      return await job(() => {
        const memory = this.#spare.pop() ?? new SharedArrayBuffer(RING_BYTES);
        lent.push(memory);
        return { memory, written: newWatermark(), consumed: newWatermark() };
      });
    } finally {
      this.#spare.push(...lent);
      this.#letGo.refresh();
    }
  }
}

export class RingWriter {
  #position = 0;

  constructor(private readonly ring: RingBuffer) {}

  /** Blocks while the ring is full. */
  write(bytes: Uint8Array): void {
    for (let done = 0; done < bytes.length; ) {
      const start = this.#position % RING_BYTES;
      const length = Math.min(bytes.length - done, RING_BYTES - start, STEP_BYTES);
      sleepUntilBeyond(this.ring.consumed, this.#position + length - RING_BYTES - 1);
      // Unlike `set`, `fill` copies into shared memory at full speed whatever the alignment.
      Buffer.from(this.ring.memory, start, length).fill(bytes.subarray(done, done + length));
      done += length;
      this.#position += length;
      raise(this.ring.written, this.#position);
    }
  }

  end(): void {
    raise(this.ring.written, this.#position, true);
  }
}

/** Each chunk is valid until the next is asked for. */
export function* ringChunks({ memory, written, consumed }: RingBuffer): Generator<Buffer> {
  for (let position = 0; ; ) {
    const start = position % RING_BYTES;
    const length = Math.min(sleepUntilBeyond(written, position) - position, RING_BYTES - start, STEP_BYTES);
    if (length === 0) return;
    yield Buffer.from(memory, start, length);
    position += length;
    raise(consumed, position);
  }
}
