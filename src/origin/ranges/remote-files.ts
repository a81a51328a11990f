/** Reads a file over any network protocol: first its ranges, and then its version again. */

import { hasCode } from '../../api/errors.ts';
import { allowManyListeners } from '../../async/waiting.ts';
import type { Chunk } from '../../content/block.ts';
import { prefetch } from '../directory/prefetch.ts';
import { changed, goneIsChanged } from '../failures.ts';
import type { OriginDirectory, OriginFile, ReadOptions } from '../origin.ts';
import { BackOff, type RetryPolicy } from '../retry-policy.ts';
import { RangeReader, type RangeSource, ReadAheadBudget } from './range-reader.ts';

/** Reading this many small files ahead hides an object store's latency, in about 32 MiB. */
const MAX_FILES_AHEAD = 32;

/** What a protocol must supply. Each call is one attempt, and throws a TransientError if another may succeed. */
interface RemoteSource extends RangeSource, Pick<OriginFile, 'identity' | 'version'> {
  /** Whether each reply proves its own version, so that none need be asked for after the last byte. */
  readonly selfConfirming?: boolean;
  /** `readBytes` is the length that was read, if the read has ended. */
  currentVersion(signal: AbortSignal, readBytes?: number): Promise<string | undefined>;
}

export type RemoteFile = OriginFile & { readonly source: RemoteSource };

export class RemoteFiles {
  private readonly budget = new ReadAheadBudget();

  constructor(readonly retryPolicy: RetryPolicy) {}

  file(source: RemoteSource): RemoteFile {
    const { identity, version, sizeBytes } = source;
    return { type: 'file', identity, version, sizeBytes, source, read: (...args) => this.read(source, ...args) };
  }

  /** Confirms no file, since a second listing confirms them all at once. */
  readonly readWhole: OriginDirectory['readWhole'] = (files, signal) =>
    prefetch(files, MAX_FILES_AHEAD, signal, async ({ file, sizeBytes }, signal) => {
      const source = { ...(file as RemoteFile).source, selfConfirming: true };
      const chunks: Uint8Array[] = [];
      if (sizeBytes > 0) for await (const chunk of this.read(source, 0, signal)) chunks.push(chunk as Uint8Array);
      return Buffer.concat(chunks);
    });

  async retrying<T>(signal: AbortSignal, attempt: () => Promise<T>): Promise<T> {
    allowManyListeners(signal);
    const backOff = new BackOff(this.retryPolicy);
    for (;;) {
      try {
        return await attempt();
      } catch (error) {
        await backOff.after(error, signal);
      }
    }
  }

  private async *read(
    source: RemoteSource,
    offset: number,
    signal: AbortSignal,
    options?: ReadOptions,
  ): AsyncIterable<Chunk> {
    const bytes = new RangeReader(source, offset, this.retryPolicy, this.budget, options).read(signal);
    if (source.version === undefined) return yield* bytes;
    const isCurrent = async (readBytes?: number) => (await source.currentVersion(signal, readBytes)) === source.version;
    let end = offset;
    try {
      for await (const chunk of bytes) {
        end += chunk.length;
        yield chunk;
      }
    } catch (error) {
      // Without conditional reads, a file that shrank or was replaced can cause any of these errors.
      const suspect = hasCode(error, 'ORIGIN_DOWN', 'USAGE') && !(await isCurrent().catch(() => true));
      goneIsChanged(source.name)(suspect ? changed(source.name) : error);
    }
    if (source.selfConfirming && offset < (source.sizeBytes ?? 0)) return;
    if (!(await this.retrying(signal, () => isCurrent(end)).catch(goneIsChanged(source.name))))
      throw changed(source.name);
  }
}
