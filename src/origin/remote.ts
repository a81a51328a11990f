/** Reads one version of a file over a network, whatever the protocol: resumes what breaks, and confirms at the end. */

import { DcacheError } from '../model/errors.ts';
import { changed } from './failures.ts';
import type { OriginFile } from './origin.ts';
import { BackOff, type Patience, retrying, TransientError } from './patience.ts';

/** One reply's bytes, which may begin before those asked for, and end before or after them. */
export interface Piece {
  readonly start: number;
  /** Where the reply says that it ends, if it does. */
  readonly end: number | undefined;
  readonly body: AsyncIterable<Uint8Array>;
}

/** What a protocol must supply. */
export interface Remote extends Pick<OriginFile, 'identity' | 'version' | 'sizeBytes'> {
  /** The redacted URI, for messages. */
  readonly name: string;
  /** Whether the version is strong enough to join the bytes of two replies. */
  readonly joinable: boolean;
  /** Asks once for the bytes from `start` on. Throws CHANGED if the reply is of another version. */
  open(start: number, signal: AbortSignal): Promise<Piece>;
  currentVersion(signal: AbortSignal): Promise<string | undefined>;
}

export function remoteFile(remote: Remote, patience: Patience): OriginFile {
  const { identity, version, sizeBytes } = remote;
  return {
    type: 'file',
    identity,
    version,
    sizeBytes,
    async *read(offset, signal) {
      try {
        if (offset !== sizeBytes) yield* resuming(remote, offset, patience, signal);
        if (version === undefined) return;
        if ((await retrying(patience, signal, () => remote.currentVersion(signal))) !== version) {
          throw changed(remote.name);
        }
      } catch (error) {
        const deleted = error instanceof DcacheError && error.code === 'NOT_FOUND' && version !== undefined;
        throw deleted ? changed(remote.name) : error;
      }
    },
  };
}

async function* resuming(remote: Remote, offset: number, patience: Patience, signal: AbortSignal) {
  const backOff = new BackOff(patience);
  let position = offset;
  for (;;) {
    if (position > 0 && !remote.joinable) {
      throw new DcacheError('CHANGED', `the read of ${remote.name} broke off, and its origin cannot resume it`);
    }
    try {
      const piece = await remote.open(position, signal);
      const askedFrom = position;
      let cursor = piece.start;
      for await (const chunk of piece.body) {
        cursor += chunk.length;
        if (cursor > (remote.sizeBytes ?? Infinity)) throw changed(remote.name);
        if (cursor <= position) continue;
        const fresh = chunk.subarray(chunk.length - (cursor - position));
        position = cursor;
        backOff.progressed();
        yield fresh;
      }
      if (position === (remote.sizeBytes ?? piece.end ?? cursor)) return;
      if (position === askedFrom || cursor !== piece.end) {
        throw new TransientError('ORIGIN_DOWN', `the origin of ${remote.name} stopped after ${position} bytes`);
      }
    } catch (error) {
      if (position === remote.sizeBytes && error instanceof TransientError) return;
      await backOff.after(error, signal);
    }
  }
}
