/** Holds the methods that the main thread calls on a worker thread. */

import { erase } from '../store/io/erase.ts';
import { chunkBytesFor, decode } from './compression/decoders.ts';
import { free, tryGunzip } from './compression/inflate.ts';
import type { Compression } from './format.ts';
import { ByteStream, fileChunks, type PartialFile } from './input/byte-stream.ts';
import { type CompleteFile, FileWindow } from './input/file-window.ts';
import { type RingBuffer, RingWriter, ringChunks } from './input/ring-buffer.ts';
import type { Watermark } from './input/watermark.ts';
import { TarParser } from './tar/tar-parser.ts';
import type { TreeChecksum } from './tree/tree-checksum.ts';
import { TreeFiles } from './tree/tree-files.ts';
import type { Directory } from './tree/tree-layout.ts';
import { TreeSizer } from './tree/tree-sizer.ts';
import { TreeWriter, type WrittenTree } from './tree/tree-writer.ts';
import { WorkerReservation } from './tree/worker-reservation.ts';
import { planZip, type ZipPlan, type ZipWork, ZipWriter } from './zip/zip.ts';

/** No larger tar is inflated whole in memory. */
const MAX_SMALL_TAR_BYTES = 32 * 2 ** 20;

/** Says where a tree goes, and how many bytes have been reserved for it so far. */
export interface Destination {
  readonly treeDir: string;
  readonly granted: Watermark;
}

/** A plain tar is read from its file, and a compressed one from the thread that decompresses it. */
export type TarInput = PartialFile | RingBuffer;

/** Sends a running total to the main thread, which reserves it and then raises `granted`. */
type RequestBytes = (totalBytes: number) => void;

export class WorkerMethods {
  readonly erase = erase;

  async decompress(compression: Compression, file: PartialFile, ring: RingBuffer): Promise<void> {
    const writer = new RingWriter(ring);
    const input = new ByteStream(fileChunks(file, chunkBytesFor(compression)));
    await decode(compression, input, (bytes) => writer.write(bytes));
    writer.end();
  }

  unpackTar(input: TarInput, to: Destination, request: RequestBytes): WrittenTree {
    return parseTar(input, writerFor(to, request)).finish();
  }

  /** Returns undefined, having written nothing, unless the size in the gzip trailer is small and proves right. */
  unpackSmallTgz(file: CompleteFile, to: Destination, request: RequestBytes): WrittenTree | undefined {
    const gzip = new FileWindow(file).read(0, file.sizeBytes);
    const tarBytes = gzip.length < 4 ? 0 : gzip.readUInt32LE(gzip.length - 4);
    const tar = tarBytes <= MAX_SMALL_TAR_BYTES ? tryGunzip(gzip, tarBytes) : undefined;
    if (tar === undefined) return undefined;
    const writer = parseTar([tar], writerFor(to, request));
    free(tar);
    return writer.finish();
  }

  /** Returns the disk space that the tar's tree needs. Running totals above `maxBytes` go to the main thread. */
  measureTar(input: TarInput, maxBytes: number, request: RequestBytes): number {
    return parseTar(input, new TreeSizer((total) => total > maxBytes && request(total))).diskBytes;
  }

  async unpackPack(
    file: PartialFile,
    to: Destination,
    storedPaths: Record<string, string>,
    request: RequestBytes,
  ): Promise<WrittenTree> {
    // This is loaded late, so that its schema library does not slow the start of every thread.
    const { unpackPack } = await import('./pack/pack-tree.ts');
    return unpackPack(new ByteStream(fileChunks(file)), writerFor(to, request), storedPaths);
  }

  planZip(file: CompleteFile, { treeDir, granted }: Destination, request: RequestBytes): ZipPlan {
    return planZip(file, new TreeFiles(treeDir), new WorkerReservation(granted, request));
  }

  writeZip(work: ZipWork, treeDir: string): Promise<TreeChecksum> {
    return new ZipWriter(work, new TreeFiles(treeDir)).run();
  }

  seal(treeDir: string, directories: ReadonlyMap<string, Directory>): TreeChecksum {
    return new TreeFiles(treeDir).seal(directories);
  }

  scan(treeDir: string): TreeChecksum {
    return new TreeFiles(treeDir).scan();
  }
}

function writerFor({ treeDir, granted }: Destination, request: RequestBytes): TreeWriter {
  return new TreeWriter(new TreeFiles(treeDir), new WorkerReservation(granted, request));
}

function parseTar<Output extends TreeWriter | TreeSizer>(input: TarInput | Buffer[], output: Output): Output {
  const chunks = 'fd' in input ? fileChunks(input) : 'memory' in input ? ringChunks(input) : input;
  new TarParser(new ByteStream(chunks), output, !('fd' in input)).run();
  return output;
}
