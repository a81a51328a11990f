/** Limits how much of one request runs at once. More small files may run, since together they need fewer writes. */
import pLimit, { type LimitFunction } from 'p-limit';
import type { OriginFile } from '../origin/origin.ts';

/** Each resource may take 6 MiB of blocks, or a connection to its origin. */
export const CONCURRENT_RESOURCES = 16;
/** The limit when files of a single block are counted too. */
export const CONCURRENT_WITH_SMALL_FILES = 256;

/** One resource's permit to be under way. */
export interface Permit {
  /** Releases the permit early, and returns the file with its reads under a limit of their own. */
  releaseForSmall(file: OriginFile): OriginFile;
  release(): void;
}

export class RequestLimits {
  private readonly resources = pLimit(CONCURRENT_RESOURCES);
  private readonly smallReads = pLimit(CONCURRENT_RESOURCES);

  async acquire(): Promise<Permit> {
    const release = await acquireFrom(this.resources);
    const releaseForSmall = (file: OriginFile): OriginFile => {
      release();
      return { ...file, read: (offset, signal) => this.readLimited(file, offset, signal) };
    };
    return { releaseForSmall, release };
  }

  private async *readLimited(file: OriginFile, offset: number, signal: AbortSignal) {
    const release = await acquireFrom(this.smallReads);
    try {
      signal.throwIfAborted();
      yield* file.read(offset, signal);
    } finally {
      release();
    }
  }
}

/** Resolves with a function that releases the permit. The wait needs no signal, since those ahead end with theirs. */
function acquireFrom(limit: LimitFunction): Promise<() => void> {
  return new Promise((admit) => void limit(() => new Promise<void>(admit)));
}
