/** A pipe in shared memory, from the thread that decompresses to the thread that writes files. */

import { type Gauge, newGauge, raise, sleepUntilBeyond } from './watermark.ts';

/** Large files are slow to inflate and small ones slow to write. This much lets each side run on through either. */
const RING_BYTES = 16 * 2 ** 20;
/** Handed over at a time: few enough wake-ups, and little left to do after the last byte. */
const STEP_BYTES = 256 * 2 ** 10;
/** An agent that has unpacked nothing for this long keeps no ring. */
const SPARE_TIMEOUT_MS = 5 * 60_000;

export interface Ring {
  readonly memory: SharedArrayBuffer;
  readonly written: Gauge;
  readonly consumed: Gauge;
}

/**
 * Lends memory again and again. Shared memory is freed only after every thread that saw it has collected its garbage,
 * and V8 does not count it in deciding when to, so rings that were made for each job or thread would pile up.
 */
export class Rings {
  readonly #spare: SharedArrayBuffer[] = [];
  readonly #letGo = setTimeout(() => this.#spare.splice(0), SPARE_TIMEOUT_MS).unref();

  /** `job` may `take` an empty ring. No thread may be using it once the job has ended. */
  async lend<T>(job: (take: () => Ring) => Promise<T>): Promise<T> {
    const lent: SharedArrayBuffer[] = [];
    try {
      return await job(() => {
        const memory = this.#spare.pop() ?? new SharedArrayBuffer(RING_BYTES);
        lent.push(memory);
        return { memory, written: newGauge(), consumed: newGauge() };
      });
    } finally {
      this.#spare.push(...lent);
      this.#letGo.refresh();
    }
  }
}

export class RingWriter {
  #position = 0;

  constructor(private readonly ring: Ring) {}

  /** Blocks until there is free space. What is put there and then given to `write` is not copied. */
  space(): Buffer {
    const start = this.#position % RING_BYTES;
    const length = Math.min(STEP_BYTES, RING_BYTES - start);
    sleepUntilBeyond(this.ring.consumed, this.#position + length - RING_BYTES - 1);
    return Buffer.from(this.ring.memory, start, length);
  }

  write(data: Uint8Array): void {
    const bytes = Buffer.from(data.buffer, data.byteOffset, data.length);
    for (let done = 0; done < bytes.length; ) {
      const length = bytes.buffer === this.ring.memory ? bytes.length : bytes.copy(this.space(), 0, done);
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
export function* ringChunks({ memory, written, consumed }: Ring): Generator<Buffer> {
  for (let position = 0; ; ) {
    const start = position % RING_BYTES;
    const length = Math.min(sleepUntilBeyond(written, position) - position, RING_BYTES - start, 4 * STEP_BYTES);
    if (length === 0) return;
    yield Buffer.from(memory, start, length);
    position += length;
    raise(consumed, position);
  }
}
