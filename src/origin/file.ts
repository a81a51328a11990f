/** The file:// origin: local disks and network mounts. */

import { type BigIntStats, constants } from 'node:fs';
import { type FileHandle, open, stat } from 'node:fs/promises';
import { fileURLToPath, pathToFileURL } from 'node:url';
import { classify, DcacheError, hasCode, messageOf } from '../model/errors.ts';
import { redact } from '../model/redact.ts';
import { changed, stillChanging } from './failures.ts';
import type { OriginFile } from './origin.ts';
import type { Patience } from './patience.ts';
import { Settler, type Stamped } from './settle.ts';

/** Large enough that the trip to a file thread costs little, and small enough to stay in the CPU's cache. */
const CHUNK_BYTES = 1024 * 1024;
/** The kernel stamps files from a clock that moves every 10 ms at worst. */
const FINE_TICK_MS = 20;
/** File systems that keep no fractions count in one or two seconds. */
const COARSE_TICK_MS = 2_000;

export class FileOrigin {
  private readonly settler = new Settler();

  constructor(private readonly patience: Patience) {}

  async probe(url: URL, signal: AbortSignal): Promise<OriginFile> {
    const path = pathOf(url);
    const identity = pathToFileURL(path).href;
    const { seen, settled } = await this.settler.settle(identity, signal, () => this.look(path, signal));
    if (!settled) throw stillChanging(path);
    const { version, sizeBytes } = seen;
    return { type: 'file', identity, version, sizeBytes, read: (from, signal) => this.read(path, seen, from, signal) };
  }

  private look(path: string, signal: AbortSignal): Promise<Seen> {
    return this.await(path, signal, look(path));
  }

  private async *read(path: string, seen: Seen, offset: number, signal: AbortSignal): AsyncIterable<Uint8Array> {
    try {
      const handle = await this.await(path, signal, open(path, OPEN_FLAGS));
      let end = offset;
      try {
        const opened = await this.await(path, signal, handle.stat({ bigint: true }));
        if (describe(opened).version !== seen.version) throw changed(path);
        for await (const chunk of this.chunks(path, handle, offset, seen.sizeBytes, signal)) {
          end += chunk.length;
          if (end > seen.sizeBytes) break;
          yield chunk;
        }
      } finally {
        handle.close().catch(() => {});
      }
      if ((await this.look(path, signal)).version !== seen.version) throw changed(path);
      if (end !== seen.sizeBytes) throw new DcacheError('USAGE', `${path} is not as long as it says; fetch a copy`);
    } catch (error) {
      throw hasCode(error, 'NOT_FOUND') ? changed(path) : error;
    }
  }

  /** Fills one buffer while the caller has the other. */
  private async *chunks(path: string, handle: FileHandle, offset: number, sizeBytes: number, signal: AbortSignal) {
    const allocate = () => Buffer.allocUnsafeSlow(Math.min(CHUNK_BYTES, sizeBytes + 1));
    const fill = (buffer: Buffer, position: number) => {
      const filled = handle.read(buffer, 0, buffer.length, position);
      // Nobody awaits the read ahead if the caller stops early.
      filled.catch(() => {});
      return filled;
    };
    let spare: Buffer = allocate();
    let ahead = fill(allocate(), offset);
    for (let position = offset; ; ) {
      const { buffer, bytesRead } = await this.await(path, signal, ahead);
      if (bytesRead === 0) return;
      position += bytesRead;
      ahead = fill(spare, position);
      spare = buffer;
      yield buffer.subarray(0, bytesRead);
    }
  }

  /** A file call cannot be cancelled, but its caller can stop waiting. */
  private await<T>(path: string, signal: AbortSignal, call: Promise<T>): Promise<T> {
    return new Promise<T>((resolve, reject) => {
      const abort = () => reject(signal.reason);
      const stall = () => reject(new DcacheError('TIMEOUT', `the file system that holds ${path} does not answer`));
      const timer = setTimeout(stall, this.patience.stallTimeoutMs);
      if (signal.aborted) abort();
      signal.addEventListener('abort', abort);
      call
        .then(resolve, (error) => reject(failure(path, error)))
        .finally(() => {
          clearTimeout(timer);
          signal.removeEventListener('abort', abort);
        });
    });
  }
}

/** Does not wait for a writer, should a FIFO have taken the file's place. */
const OPEN_FLAGS = constants.O_RDONLY | constants.O_NONBLOCK;

interface Seen extends Stamped {
  readonly sizeBytes: number;
}

async function look(path: string): Promise<Seen> {
  const kind = await stat(path);
  if (!kind.isFile()) {
    const what = kind.isDirectory() ? 'a directory' : 'a FIFO, socket or device';
    throw new DcacheError('USAGE', `${path} is ${what}, not a regular file`);
  }
  // Opening proves the right to read, and makes NFS drop its cached attributes.
  const handle = await open(path, OPEN_FLAGS);
  return describe(await handle.stat({ bigint: true }).finally(() => handle.close()));
}

function describe({ size, ino, mtimeNs, ctimeNs, ctimeMs }: BigIntStats): Seen {
  const tickMs = ctimeNs % 1_000_000_000n === 0n ? COARSE_TICK_MS : FINE_TICK_MS;
  return {
    version: `${size} ${ino} ${mtimeNs} ${ctimeNs}`,
    sizeBytes: Number(size),
    stamp: { ageMs: Date.now() - Number(ctimeMs), tickMs },
  };
}

function pathOf(url: URL): string {
  try {
    const path = fileURLToPath(url);
    if (path.includes('\0')) throw new Error('it holds a NUL');
    return path;
  } catch (error) {
    throw new DcacheError('USAGE', `${redact(url.href)} is not a path on this host: ${messageOf(error)}`);
  }
}

function failure(path: string, error: unknown): DcacheError {
  if (hasCode(error, 'ENOENT', 'ENOTDIR', 'ELOOP', 'ENAMETOOLONG', 'ESTALE')) {
    return new DcacheError('NOT_FOUND', `${path} was not found`, { cause: error });
  }
  return classify(error, `cannot read ${path}`);
}
