/** Makes a file of what a network protocol supplies: its ranges, and then a confirmation of its version. */

import { hasCode } from '../api/errors.ts';
import { changed, goneIsChanged } from './failures.ts';
import type { OriginDirectory, OriginFile } from './origin.ts';
import { inOrder } from './parallel.ts';
import { RangeReader, type RangeSource, ReadAheadBudget } from './ranges.ts';
import { type RetryPolicy, retrying } from './retry-policy.ts';

/** Of a directory's small files. Hides an object store's latency, in at most 32 MiB. */
const MAX_FILES_AHEAD = 32;

/** What a protocol must supply. Each call is one attempt, and throws a TransientError if another may succeed. */
export interface Remote extends RangeSource, Pick<OriginFile, 'identity' | 'version'> {
  /** Whether each reply proves its own version, so that none need be asked for after the last byte. */
  readonly selfConfirming?: boolean;
  /** `readBytes` is the length that the read found, if it came to the end. */
  currentVersion(signal: AbortSignal, readBytes?: number): Promise<string | undefined>;
}

/** The retry policy and the memory that all reads over the network share. */
export class Remotes {
  private readonly budget = new ReadAheadBudget();
  private readonly remotesByFile = new WeakMap<OriginFile, Remote>();

  constructor(readonly retryPolicy: RetryPolicy) {}

  file(remote: Remote): OriginFile {
    const { identity, version, sizeBytes } = remote;
    const read = (offset: number, signal: AbortSignal) => this.read(remote, offset, signal);
    const file: OriginFile = { type: 'file', identity, version, sizeBytes, read };
    this.remotesByFile.set(file, remote);
    return file;
  }

  /** For files that `file` made. None is confirmed by itself, since a second listing confirms them all at once. */
  readonly readWhole: OriginDirectory['readWhole'] = (files, signal) =>
    inOrder(files, MAX_FILES_AHEAD, signal, async ({ file, sizeBytes }, signal) => {
      const remote = { ...(this.remotesByFile.get(file) as Remote), selfConfirming: true };
      const chunks: Uint8Array[] = [];
      if (sizeBytes > 0) for await (const chunk of this.read(remote, 0, signal)) chunks.push(chunk);
      return Buffer.concat(chunks);
    });

  retrying<T>(signal: AbortSignal, attempt: () => Promise<T>): Promise<T> {
    return retrying(this.retryPolicy, signal, attempt);
  }

  private async *read(remote: Remote, offset: number, signal: AbortSignal): AsyncIterable<Uint8Array> {
    const bytes = new RangeReader(remote, offset, this.retryPolicy, this.budget).read(signal);
    if (remote.version === undefined) return yield* bytes;
    const isCurrent = async (readBytes?: number) => (await remote.currentVersion(signal, readBytes)) === remote.version;
    let end = offset;
    try {
      for await (const chunk of bytes) {
        end += chunk.length;
        yield chunk;
      }
    } catch (error) {
      // A file that shrank or was replaced fails in many ways where reads cannot be made conditional.
      const suspect = hasCode(error, 'ORIGIN_DOWN', 'USAGE') && !(await isCurrent().catch(() => true));
      goneIsChanged(remote.name)(suspect ? changed(remote.name) : error);
    }
    if (remote.selfConfirming && offset < (remote.sizeBytes ?? 0)) return;
    if (!(await this.retrying(signal, () => isCurrent(end)).catch(goneIsChanged(remote.name))))
      throw changed(remote.name);
  }
}
