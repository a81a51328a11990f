/** How much of one request goes on at once. Small files cost little, and the more travel together, the fewer the writes. */
import pLimit, { type LimitFunction } from 'p-limit';
import type { OriginFile } from '../origin/origin.ts';

/** Each may hold 6 MiB of blocks, or a connection to its origin. */
export const CONCURRENT_RESOURCES = 16;
/** Counting the files of one block that are under way. */
export const CONCURRENT_WITH_SMALL_FILES = 256;

export interface Turn {
  /** Lets the next resource begin. Returns the file with reads that wait in a line of their own. */
  yieldAsSmall(file: OriginFile): OriginFile;
  end(): void;
}

export class Turns {
  private readonly resources = pLimit(CONCURRENT_RESOURCES);
  private readonly smallReads = pLimit(CONCURRENT_RESOURCES);

  async next(): Promise<Turn> {
    const end = await placeIn(this.resources);
    const yieldAsSmall = (file: OriginFile): OriginFile => {
      end();
      return { ...file, read: (offset, signal) => this.readInLine(file, offset, signal) };
    };
    return { yieldAsSmall, end };
  }

  private async *readInLine(file: OriginFile, offset: number, signal: AbortSignal): AsyncIterable<Uint8Array> {
    const leave = await placeIn(this.smallReads);
    try {
      signal.throwIfAborted();
      yield* file.read(offset, signal);
    } finally {
      leave();
    }
  }
}

/** Resolves with the way to give the place up. Those ahead end when their signals do, and so does this wait. */
function placeIn(line: LimitFunction): Promise<() => void> {
  return new Promise((admit) => void line(() => new Promise<void>(admit)));
}
