/** Reserves quota for a worker thread a little ahead of need, and blocks until it is granted. */

import { badArchive } from '../bad-archive.ts';
import { sleepUntilBeyond, type Watermark } from '../input/watermark.ts';

/** Asking ahead saves a wait for each file, but a tree that would just fit must not be refused by much. */
const MIN_LEAD_BYTES = 64 * 1024;
const LEAD_SHARE = 0.03;

export class WorkerReservation {
  #askedBytes = 0;
  #grantedBytes = 0;
  #totalKnown = false;

  constructor(
    private readonly granted: Watermark,
    private readonly ask: (totalBytes: number) => void,
  ) {}

  /** Returns once the tree may take `totalBytes`. */
  ensure(totalBytes: number): void {
    const leadBytes = this.#totalKnown ? 0 : Math.max(MIN_LEAD_BYTES, Math.floor(totalBytes * LEAD_SHARE));
    // The request goes out while some lead is left, so that the answer usually comes before it is needed.
    if (totalBytes + leadBytes / 4 > this.#askedBytes) {
      this.#askedBytes = totalBytes + leadBytes;
      if (!Number.isSafeInteger(this.#askedBytes)) throw badArchive('it claims an impossible size');
      this.ask(this.#askedBytes);
    }
    if (totalBytes > this.#grantedBytes) this.#grantedBytes = sleepUntilBeyond(this.granted, totalBytes - 1);
  }

  /** Asks once, for a tree whose whole size is known. */
  ensureFinal(totalBytes: number): void {
    this.#totalKnown = true;
    this.ensure(totalBytes);
  }
}
