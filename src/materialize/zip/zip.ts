/** Unpacks a zip in two steps: one thread checks the index and makes the directories, then several write the rest. */

import { crc32 } from 'node:zlib';
import { DcacheError } from '../../api/errors.ts';
import { badArchive, checkEntryCount, MAX_TARGET_BYTES, quoted } from '../bad-archive.ts';
import { chunkBytesFor, decode } from '../compression/decoders.ts';
import { free, ZLIB_BUFFER_BYTES } from '../compression/inflate.ts';
import { Dictionary } from '../compression/lzma-dictionary.ts';
import { ByteStream } from '../input/byte-stream.ts';
import { type CompleteFile, FileWindow } from '../input/file-window.ts';
import { ROOT } from '../tree/member-names.ts';
import type { TreeChecksum } from '../tree/tree-checksum.ts';
import { badTarget, notADirectory, type TreeFiles, writeAt } from '../tree/tree-files.ts';
import { type Directory, fileDiskBytes, symlinkDiskBytes, TreeLayout } from '../tree/tree-layout.ts';
import type { WorkerReservation } from '../tree/worker-reservation.ts';
import { inflateTogether } from './zip-batch.ts';
import { findIndex } from './zip-index.ts';
import { damagedIndex, findData, readMember, type ZipMember } from './zip-member.ts';

/** Creating a file takes about as long as inflating this much. */
const WORK_PER_FILE = 16 * 2 ** 10;
/** Batches are short, so threads finish together, yet mostly work in different directories, which the kernel locks. */
const WORK_PER_BATCH = 2 * 2 ** 20;

/** A batch is a run of records in the index. */
interface Batch {
  readonly start: number;
  end: number;
  work: number;
}

export interface ZipWork {
  readonly file: CompleteFile;
  readonly shiftBytes: number;
  /** The largest comes first, so that no thread is left alone with it at the end. */
  readonly batches: readonly Batch[];
  /** Counts the batches that the threads have taken. */
  readonly taken: Int32Array;
  /** The records at these positions are replaced by later ones of the same name. */
  readonly superseded: ReadonlySet<number>;
}

export interface ZipPlan {
  readonly work: ZipWork;
  readonly directories: ReadonlyMap<string, Directory>;
  readonly diskBytes: number;
}

export function planZip(file: CompleteFile, tree: TreeFiles, reservation: WorkerReservation): ZipPlan {
  const window = new FileWindow(file);
  const index = findIndex(window);
  const layout = new TreeLayout();
  const positions = new Map<string, number>();
  const superseded = new Set<number>();
  const batches: Batch[] = [];
  let recordCount = 0;
  for (let position = index.start; position < index.end; ) {
    checkEntryCount(++recordCount);
    const { kind, path, sizeBytes, mtimeSeconds, next } = readMember(window, position);
    if (next > index.end) throw damagedIndex();
    const earlier = positions.get(path);
    if (earlier !== undefined) superseded.add(earlier);
    if (kind === 'directory') {
      positions.delete(path);
      layout.addDirectory(path, mtimeSeconds);
    } else {
      positions.set(path, position);
      layout.addEntry(path, kind === 'file' ? fileDiskBytes(sizeBytes) : symlinkDiskBytes(sizeBytes));
      if (layout.directories.get(path)?.listingBytes === 0) layout.directories.delete(path);
    }
    extendBatches(batches, { start: position, end: next, work: sizeBytes + WORK_PER_FILE });
    position = next;
  }
  const { statedCount, shiftBytes } = index;
  if (recordCount < statedCount || (statedCount !== 0xffff && (recordCount - statedCount) % 0x10000 !== 0)) {
    throw damagedIndex();
  }
  const { directories, diskBytes } = layout;
  for (const path of directories.keys()) if (positions.has(path)) throw notADirectory(path);
  reservation.ensureFinal(diskBytes);
  for (const path of directories.keys()) if (path !== ROOT) tree.makeDirectory(path);
  batches.sort((a, b) => b.work - a.work);
  const taken = new Int32Array(new SharedArrayBuffer(4));
  return { work: { file, shiftBytes, batches, taken, superseded }, directories, diskBytes };
}

function extendBatches(batches: Batch[], record: Batch): void {
  const last = batches.at(-1);
  if (last === undefined || last.work + record.work > WORK_PER_BATCH) {
    batches.push(record);
  } else {
    last.end = record.end;
    last.work += record.work;
  }
}

type Put = (bytes: Uint8Array, position: number) => void;

/** Writes one thread's share of a zip's files and symlinks. */
export class ZipWriter {
  readonly #index: FileWindow;
  readonly #data: FileWindow;
  readonly #dictionary = new Dictionary();
  readonly #scratch = Buffer.allocUnsafe(ZLIB_BUFFER_BYTES);

  constructor(
    private readonly work: ZipWork,
    private readonly tree: TreeFiles,
  ) {
    this.#index = new FileWindow(work.file);
    this.#data = new FileWindow(work.file);
  }

  /** Takes batches until none is left. */
  async run(): Promise<TreeChecksum> {
    const { batches, taken, superseded } = this.work;
    const take = () => batches[Atomics.add(taken, 0, 1)];
    for (let batch = take(); batch !== undefined; batch = take()) {
      const members: ZipMember[] = [];
      for (let position = batch.start; position < batch.end; ) {
        const member = readMember(this.#index, position);
        if (member.kind !== 'directory' && !superseded.has(position)) members.push(member);
        position = member.next;
      }
      await this.#writeBatch(members);
    }
    return this.tree.checksum;
  }

  async #writeBatch(members: readonly ZipMember[]): Promise<void> {
    const isDeflated = ({ method, packedBytes }: ZipMember) => method === 'deflate' && packedBytes > 0;
    const read = (member: ZipMember) => this.#data.read(this.#findData(member), member.packedBytes);
    const inflated = inflateTogether(members.filter(isDeflated), read, this.#scratch);
    let offset = 0;
    for (const member of members) {
      const content = isDeflated(member) ? inflated?.subarray(offset, offset + member.sizeBytes) : undefined;
      offset += content?.length ?? 0;
      await this.#write(member, (put) => (content ? put(content, 0) : this.#decode(member, put)));
    }
    if (inflated) free(inflated);
  }

  async #write({ kind, path, sizeBytes, mtimeSeconds }: ZipMember, fill: (put: Put) => unknown): Promise<void> {
    if (kind === 'file') {
      const fd = this.tree.createFile(path);
      await fill((bytes, position) => writeAt(fd, bytes, position));
      this.tree.finishFile(path, fd, sizeBytes, mtimeSeconds);
    } else {
      if (sizeBytes > MAX_TARGET_BYTES) throw badTarget(path);
      const target = Buffer.alloc(sizeBytes);
      await fill((bytes, position) => target.set(bytes, position));
      this.tree.makeSymlink(path, target.toString('latin1'), mtimeSeconds);
    }
  }

  #findData(member: ZipMember): number {
    return findData(this.#data, member, this.work.shiftBytes);
  }

  async #decode(member: ZipMember, put: Put): Promise<void> {
    let position = 0;
    let crc = 0;
    const write = (bytes: Uint8Array) => {
      // Only the stated size was reserved.
      if (position + bytes.length > member.sizeBytes) throw badArchive('it is damaged (longer than its stated size)');
      if (bytes.length > 0) crc = crc32(bytes, crc);
      put(bytes, position);
      position += bytes.length;
    };
    try {
      const chunks = this.#data.chunks(this.#findData(member), member.packedBytes, chunkBytesFor(member.method));
      if (member.packedBytes > 0) await decode(member.method, new ByteStream(chunks), write, this.#dictionary);
      if (position < member.sizeBytes) throw badArchive('it is damaged (shorter than its stated size)');
      if (crc !== member.crc) throw badArchive('it is damaged (a bad CRC)');
    } catch (error) {
      throw error instanceof DcacheError ? badArchive(`member ${quoted(member.path)}: ${error.message}`) : error;
    }
  }
}
