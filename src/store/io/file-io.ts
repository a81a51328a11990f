/** Reads, writes, hashes, links and syncs a file on disk, and notices when it has been touched. */
import { createHash } from 'node:crypto';
import * as fs from 'node:fs';
import { open } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { promisify } from 'node:util';
import { hasCode } from '../../api/errors.ts';
import { BLOCK_BYTES, type Block, type BlockPool, blockCount, blockLength } from '../../content/block.ts';
import type { Manifest } from '../../content/manifest.ts';

/** Copying this much to the page cache takes about as long as a call on the thread pool. */
const MAX_DIRECT_WRITE_BYTES = 64 * 1024;

const read = promisify(fs.read);
const writev = promisify(fs.writev);
const close = promisify(fs.close);

/**
 * A call on the thread pool costs more than one that the kernel answers from memory, so only
 * reads and large writes use the pool. A FileHandle would use it seven times for a small file.
 */
export class BorrowedFile {
  private readonly calls = new Set<Promise<unknown>>();

  /** The descriptor's owner, which may be another thread, keeps it open until `close` has resolved. */
  constructor(protected descriptor: number | undefined) {}

  get fd(): number {
    if (this.descriptor === undefined) throw new Error('the file was closed');
    return this.descriptor;
  }

  async read(into: Buffer, position: number): Promise<number> {
    return (await this.track(read(this.fd, into, 0, into.length, position))).bytesRead;
  }

  async write(blocks: readonly Pick<Block, 'data'>[], position: number): Promise<void> {
    const buffers = blocks.map(({ data }) => data);
    const totalBytes = buffers.reduce((sum, { length }) => sum + length, 0);
    const doneBytes =
      totalBytes <= MAX_DIRECT_WRITE_BYTES
        ? fs.writevSync(this.fd, buffers, position)
        : (await this.track(writev(this.fd, buffers, position))).bytesWritten;
    // A disk that fills up gives a short write first, and says why only at the next.
    if (doneBytes < totalBytes)
      await this.write([{ data: Buffer.concat(buffers).subarray(doneBytes) }], position + doneBytes);
  }

  /** Waits for the calls under way, which would otherwise reach whichever file gets the descriptor next. */
  async close(): Promise<void> {
    this.descriptor = undefined;
    if (this.calls.size > 0) await Promise.allSettled(this.calls);
  }

  private track<T>(call: Promise<T>): Promise<T> {
    this.calls.add(call);
    return call.finally(() => this.calls.delete(call));
  }
}

export class OpenFile extends BorrowedFile {
  constructor(path: string, flags = 'r') {
    super(fs.openSync(path, flags, 0o600));
  }

  override async close(): Promise<void> {
    const fd = this.descriptor;
    if (fd === undefined) return;
    await super.close();
    // The last close of a deleted file frees its blocks, which can take seconds.
    if (fs.fstatSync(fd).nlink === 0) await close(fd);
    else fs.closeSync(fd);
  }
}

/** Changes whenever the file is written to, replaced or linked. Undefined if it is gone. */
export function stampOf(path: string): string | undefined {
  const stats = fs.statSync(path, { bigint: true, throwIfNoEntry: false });
  return stats && `${stats.ino}:${stats.size}:${stats.mtimeNs}:${stats.ctimeNs}`;
}

/** The part of a stamp that a new hard link does not change. */
export function withoutCtime(stamp: string): string {
  return stamp.slice(0, stamp.lastIndexOf(':'));
}

export function addFileName(path: string, name: string): void {
  const other = join(dirname(path), name);
  try {
    fs.linkSync(path, other);
  } catch (error) {
    // A file system allows a file only so many hard links, and ext4 only 65,000.
    if (hasCode(error, 'EMLINK')) fs.symlinkSync(basename(path), other);
    else if (!hasCode(error, 'EEXIST')) throw error;
  }
}

export async function sha256OfFile(path: string): Promise<string> {
  const hash = createHash('sha256');
  for await (const chunk of fs.createReadStream(path, { highWaterMark: 4 * BLOCK_BYTES })) hash.update(chunk);
  return hash.digest('hex');
}

/** The digest is the manifest's, not a fresh one, so whoever checks the block also checks this disk. */
export async function readBlock(file: BorrowedFile, manifest: Manifest, block: Block): Promise<Block> {
  return withDigest(block, await file.read(block.data, block.index * BLOCK_BYTES), manifest);
}

export function readBlockSync(fd: number, manifest: Manifest, block: Block): Block {
  return withDigest(block, fs.readSync(fd, block.data, 0, block.lengthBytes, block.index * BLOCK_BYTES), manifest);
}

function withDigest(block: Block, bytesRead: number, manifest: Manifest): Block {
  if (bytesRead < block.lengthBytes) throw new Error(`the cached file ends inside block ${block.index}`);
  block.digest.set(manifest.get(block.index));
  return block;
}

/** Hashes the file's first `sizeBytes`, and stops at the first block that does not match the manifest. */
export async function countIntactBlocks(path: string, sizeBytes: number, manifest: Manifest, pool: BlockPool) {
  const file = new OpenFile(path);
  try {
    let index = 0;
    for (; index < blockCount(sizeBytes); index++) {
      const block = await readBlock(file, manifest, pool.take(index, blockLength(index, sizeBytes)));
      if (!block.isIntact()) break;
      block.release();
    }
    return index;
  } finally {
    await file.close();
  }
}

export async function syncFile(path: string): Promise<void> {
  const file = await open(path);
  await file.sync().finally(() => file.close());
}
