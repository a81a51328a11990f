/** Reads, hashes, links and syncs a file on disk, and notices when it has been touched. */
import { createHash } from 'node:crypto';
import { createReadStream, linkSync, statSync, symlinkSync } from 'node:fs';
import { open } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { hasCode } from '../../api/errors.ts';
import { BLOCK_BYTES, type Block, type BlockPool, blockCount, blockLength } from '../../content/block.ts';
import type { Manifest } from '../../content/manifest.ts';
import { OpenFile } from './open-file.ts';

/** Changes whenever the file is written to, replaced or linked. Undefined if it is gone. */
export function stampOf(path: string): string | undefined {
  const stats = statSync(path, { bigint: true, throwIfNoEntry: false });
  return stats && `${stats.ino}:${stats.size}:${stats.mtimeNs}:${stats.ctimeNs}`;
}

/** The part of a stamp that a new hard link does not change. */
export function withoutCtime(stamp: string): string {
  return stamp.slice(0, stamp.lastIndexOf(':'));
}

/** Gives a file another name in its directory, unless it has that one. */
export function addFileName(path: string, name: string): void {
  const other = join(dirname(path), name);
  try {
    linkSync(path, other);
  } catch (error) {
    // A file system allows a file only so many hard links, and ext4 only 65,000.
    if (hasCode(error, 'EMLINK')) symlinkSync(basename(path), other);
    else if (!hasCode(error, 'EEXIST')) throw error;
  }
}

export async function sha256OfFile(path: string): Promise<string> {
  const hash = createHash('sha256');
  for await (const chunk of createReadStream(path, { highWaterMark: 4 * BLOCK_BYTES })) hash.update(chunk);
  return hash.digest('hex');
}

/** The digest is the manifest's, not a fresh one, so whoever checks the block also checks this disk. */
export async function readBlock(file: OpenFile, manifest: Manifest, block: Block): Promise<Block> {
  const bytesRead = await file.read(block.data, block.index * BLOCK_BYTES);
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
