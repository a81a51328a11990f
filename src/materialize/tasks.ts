/** What a worker thread can be asked to do. Every argument and result can be sent between threads. */

import { DcacheError, messageOf } from '../api/errors.ts';
import { isDiskFull } from '../store/disk-full.ts';
import { erase, type Undeleted } from '../store/erase.ts';
import { Decoders, gunzipped } from './compression/decoders.ts';
import type { Compression } from './format.ts';
import { type ArrivingFile, ByteReader, fileChunks } from './input/byte-reader.ts';
import type { CompleteFile } from './input/file-window.ts';
import { type Ring, RingWriter, ringChunks } from './input/ring-buffer.ts';
import type { Gauge } from './input/watermark.ts';
import { TarUnpacker } from './tar/tar.ts';
import { Tree } from './tree/tree.ts';
import type { Tally } from './tree/tree-checksum.ts';
import type { Directory } from './tree/tree-layout.ts';
import { TreeSizer } from './tree/tree-sizer.ts';
import { TreeWriter, type Written } from './tree/tree-writer.ts';
import { Allowance } from './tree/worker-reservation.ts';
import { planZip, type ZipPlan, type ZipWork, ZipWriter } from './zip/zip.ts';

/** Where a tree goes, and how much it may take so far. */
export interface Destination {
  readonly treeDir: string;
  readonly granted: Gauge;
}

export class Tasks {
  /** `askForRoom` passes a running total to the main thread, which raises `granted` once it is reserved. */
  constructor(private readonly askForRoom: (totalBytes: number) => void) {}

  async decompress(compression: Compression, file: ArrivingFile, ring: Ring): Promise<void> {
    const writer = new RingWriter(ring);
    await new Decoders().decode(compression, fileChunks(file), writer);
    writer.end();
  }

  unpackTar(input: ArrivingFile | Ring, to: Destination): Promise<Written> {
    return writing(() => this.#untar(chunksOf(input), to, 'memory' in input));
  }

  unpackTgz(file: ArrivingFile, to: Destination): Promise<Written> {
    return writing(() => this.#untar(gunzipped(fileChunks(file)), to, true));
  }

  /** The room that the tar's tree needs. Running totals above `maxBytes` are passed to the main thread. */
  measureTar(input: ArrivingFile | Ring, maxBytes: number): number {
    const sizer = new TreeSizer((totalBytes) => totalBytes > maxBytes && this.askForRoom(totalBytes));
    new TarUnpacker(new ByteReader(chunksOf(input)), sizer, 'memory' in input).run();
    return sizer.diskBytes;
  }

  async unpackPack(file: ArrivingFile, to: Destination, storedPaths: Record<string, string>): Promise<Written> {
    // Loaded late, so that its schema library does not slow the start of every thread.
    const { unpackPack } = await import('./pack/pack-tree.ts');
    const allowance = this.#allowance(to);
    const writer = new TreeWriter(new Tree(to.treeDir), allowance);
    await writing(() => unpackPack(new ByteReader(fileChunks(file)), writer, allowance, storedPaths));
    return writer.finish();
  }

  planZip(file: CompleteFile, to: Destination): Promise<ZipPlan> {
    return writing(() => planZip(file, new Tree(to.treeDir), this.#allowance(to)));
  }

  async writeZip(work: ZipWork, treeDir: string): Promise<Tally> {
    const tree = new Tree(treeDir);
    await writing(() => new ZipWriter(work, tree).run());
    return tree.tally;
  }

  seal(treeDir: string, directories: ReadonlyMap<string, Directory>): Tally {
    const tree = new Tree(treeDir);
    tree.seal(directories);
    return tree.tally;
  }

  survey(treeDir: string): Tally {
    return new Tree(treeDir).survey();
  }

  erase(treeDir: string): Undeleted | undefined {
    return erase(treeDir);
  }

  #untar(chunks: Iterable<Buffer>, to: Destination, wasCompressed: boolean): Written {
    const writer = new TreeWriter(new Tree(to.treeDir), this.#allowance(to));
    new TarUnpacker(new ByteReader(chunks), writer, wasCompressed).run();
    return writer.finish();
  }

  #allowance({ granted }: Destination): Allowance {
    return new Allowance(granted, this.askForRoom);
  }
}

function chunksOf(input: ArrivingFile | Ring): Iterable<Buffer> {
  return 'memory' in input ? ringChunks(input) : fileChunks(input);
}

/** An error loses its `code` on the way to the main thread, which must know a full disk. A plain object does not. */
async function writing<T>(work: () => T | Promise<T>): Promise<T> {
  try {
    return await work();
  } catch (error) {
    if (!isDiskFull(error)) throw error;
    throw new DcacheError('NO_ROOM', messageOf(error), { cause: { code: (error as NodeJS.ErrnoException).code } });
  }
}
