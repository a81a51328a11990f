/** The place on disk, and the share of the quota, of a file that is not yet published. Made on first use. */
import { type FileHandle, mkdir, open, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { blockCount, DIGEST_BYTES } from '../content/block.ts';
import type { Manifest } from '../content/manifest.ts';
import type { Claim } from './quota.ts';

const DISK_BLOCK_BYTES = 4096;
const READ_ONLY_EXECUTABLE = 0o555;

/** What a file costs: its blocks on disk, its directory, and its manifest. */
export function diskBytesOf(sizeBytes: number): number {
  const roundUp = (bytes: number) => Math.ceil(bytes / DISK_BLOCK_BYTES) * DISK_BLOCK_BYTES;
  const manifestBytes = needsManifest(sizeBytes) ? blockCount(sizeBytes) * DIGEST_BYTES : 0;
  return roundUp(sizeBytes) + DISK_BLOCK_BYTES + roundUp(manifestBytes);
}

/** The CID of a single block is its own manifest. */
export function needsManifest(sizeBytes: number): boolean {
  return blockCount(sizeBytes) > 1;
}

export class Staging {
  readonly manifestPath: string;
  private handles: Promise<{ writer: FileHandle; reader: FileHandle }> | undefined;
  private owners = 1;
  private ended = false;

  constructor(
    readonly directory: string,
    readonly name: string,
    readonly claim: Claim,
    private readonly expectedBytes: number,
  ) {
    this.manifestPath = `${directory}.manifest`;
  }

  /** The file, with room in the quota for it to reach `extentBytes`. */
  async writer(extentBytes: number): Promise<FileHandle> {
    const { writer } = await this.create();
    await this.claim.growTo(diskBytesOf(extentBytes));
    return writer;
  }

  async reader(): Promise<FileHandle> {
    return (await this.create()).reader;
  }

  /** Keeps the reader open until the returned function is called. */
  retain(): () => Promise<void> {
    this.owners++;
    return () => this.release();
  }

  /** Makes the file fit to publish. A program cannot be run while anyone has it open for writing. */
  async finish(manifest: Manifest, sizeBytes: number): Promise<void> {
    const writer = await this.writer(sizeBytes);
    // Backdated, so that even a write in this same clock tick changes the time.
    const past = new Date(Date.now() - 1000);
    await Promise.all([
      writer.chmod(READ_ONLY_EXECUTABLE),
      writer.utimes(past, past),
      needsManifest(sizeBytes) && writeFile(this.manifestPath, manifest.bytes(sizeBytes)),
    ]);
    await writer.close();
  }

  /** Removes whatever was not published, and gives its room back. */
  async end(published: boolean): Promise<void> {
    if (this.ended) return;
    this.ended = true;
    const handles = await this.handles?.catch(() => undefined);
    try {
      await handles?.writer.close();
      await this.release();
      if (published || !this.handles) return;
      await Promise.all([this.directory, this.manifestPath].map((path) => rm(path, { recursive: true, force: true })));
    } finally {
      this.claim.release();
    }
  }

  private create(): Promise<{ writer: FileHandle; reader: FileHandle }> {
    if (this.ended && !this.handles) throw new Error('the file was given up');
    this.handles ??= (async () => {
      await this.claim.growTo(diskBytesOf(this.expectedBytes));
      await mkdir(this.directory);
      const path = join(this.directory, this.name);
      const writer = await open(path, 'wx', 0o600);
      const reader = await open(path).catch((error) => writer.close().then(() => Promise.reject(error)));
      return { writer, reader };
    })();
    return this.handles;
  }

  private async release(): Promise<void> {
    if (--this.owners === 0) await (await this.handles?.catch(() => undefined))?.reader.close();
  }
}
