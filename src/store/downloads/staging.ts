/** A file that is not yet published: its scratch directory, made on first use, and its share of the quota. */
import { fchmodSync, futimesSync, mkdirSync } from 'node:fs';
import { appendFile, chmod, rm, truncate, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { BLOCK_BYTES, type Block, DIGEST_BYTES } from '../../content/block.ts';
import type { Manifest } from '../../content/manifest.ts';
import type { DiskStore } from '../disk-store.ts';
import { diskBytesOf, needsManifest } from '../entries/entry.ts';
import { OpenFile } from '../io/file-io.ts';
import type { Reservation } from '../space/quota.ts';

/** 8 MiB, which is the most that a restart fetches again. */
const CHECKPOINT_BLOCKS = 32;
const READ_ONLY_EXECUTABLE = 0o555;

/** A staging directory's name ends in its key, by which a later run finds it. */
export function keyOfStaging(directoryName: string): string | undefined {
  return /^[\da-f-]+_([\da-zA-Z]+)$/.exec(directoryName)?.[1];
}

export function manifestPathOf(stagingDirectory: string): string {
  return `${stagingDirectory}.manifest`;
}

/** A partial file from an earlier run, whose first `blocks` have been verified. */
export interface Resumed {
  readonly directory: string;
  readonly name: string;
  readonly chargedBytes: number;
  readonly manifest: Manifest;
  readonly blocks: number;
}

export class Staging {
  readonly directory: string;
  readonly name: string;
  readonly reservation: Reservation;
  readonly resumed: Resumed | undefined;
  readonly manifestPath: string;
  private handles: Promise<{ writer: OpenFile; reader: OpenFile }> | undefined;
  private owners = 1;
  private ended = false;
  private recordedBlocks: number;

  constructor(
    private readonly store: DiskStore,
    name: string,
    label: string,
    /** Zero if the size is not known. */
    readonly expectedBytes = 0,
    key?: string,
  ) {
    const resumed = key === undefined ? undefined : store.partialDownloads.take(key);
    this.resumed = resumed;
    this.directory = resumed?.directory ?? store.layout.scratch() + (key === undefined ? '' : `_${key}`);
    this.name = resumed?.name ?? name;
    this.reservation = store.quota.reserve(label, resumed?.chargedBytes);
    this.manifestPath = manifestPathOf(this.directory);
    this.recordedBlocks = resumed?.blocks ?? 0;
  }

  async writer(extentBytes: number): Promise<OpenFile> {
    const { writer } = await this.create();
    await this.reservation.growTo(diskBytesOf(extentBytes));
    return writer;
  }

  async write(run: readonly Block[], position: number, extentBytes: number): Promise<void> {
    const writer = await this.writer(extentBytes);
    await this.withRoom(() => writer.write(run, position));
  }

  async reader(): Promise<OpenFile> {
    return (await this.create()).reader;
  }

  /** Keeps the reader open until the returned function is called. */
  retain(): () => Promise<void> {
    this.owners++;
    return () => this.release();
  }

  /** Now and then records the digests of the first `writtenBlocks`, so that a later run can resume. */
  async checkpoint(manifest: Manifest, writtenBlocks: number): Promise<void> {
    if (writtenBlocks < this.recordedBlocks + CHECKPOINT_BLOCKS) return;
    const digests = manifest.bytes(writtenBlocks * BLOCK_BYTES).subarray(this.recordedBlocks * DIGEST_BYTES);
    await this.withRoom(() => appendFile(this.manifestPath, digests));
    this.recordedBlocks = writtenBlocks;
  }

  /** Makes the file fit to publish. A program cannot be run while anyone has it open for writing. */
  async finish(manifest: Manifest, sizeBytes: number): Promise<void> {
    const writer = await this.writer(sizeBytes);
    // The time is backdated, so that even a write in this same clock tick changes it.
    const past = new Date(Date.now() - 1000);
    futimesSync(writer.fd, past, past);
    fchmodSync(writer.fd, READ_ONLY_EXECUTABLE);
    if (needsManifest(sizeBytes)) await this.withRoom(() => writeFile(this.manifestPath, manifest.bytes(sizeBytes)));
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
      if (published || !(this.handles || this.resumed)) return;
      if (this.recordedBlocks > 0 && this.store.keepsPartialFiles) return;
      await Promise.all([this.directory, this.manifestPath].map((path) => rm(path, { recursive: true, force: true })));
    } finally {
      this.reservation.release();
    }
  }

  private create(): Promise<{ writer: OpenFile; reader: OpenFile }> {
    if (this.ended && !this.handles) throw new Error('the file was given up');
    this.handles ??= (async () => {
      await this.reservation.growTo(diskBytesOf(this.expectedBytes));
      await this.store.disk.keepInodesFree();
      const path = join(this.directory, this.name);
      if (this.resumed) await this.cutBack(path, this.resumed.blocks);
      else await this.withRoom(() => mkdirSync(this.directory));
      const writer = await this.withRoom(() => new OpenFile(path, this.resumed ? 'r+' : 'wx'));
      try {
        return { writer, reader: new OpenFile(path) };
      } catch (error) {
        await writer.close();
        throw error;
      }
    })();
    return this.handles;
  }

  withRoom<T>(write: () => T | Promise<T>): Promise<T> {
    return this.store.disk.withRoom(this.reservation.label, write);
  }

  private async cutBack(path: string, blocks: number): Promise<void> {
    await chmod(path, 0o600);
    await truncate(path, blocks * BLOCK_BYTES);
    await truncate(this.manifestPath, blocks * DIGEST_BYTES);
  }

  private async release(): Promise<void> {
    if (--this.owners === 0) await (await this.handles?.catch(() => undefined))?.reader.close();
  }
}
