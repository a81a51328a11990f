/** Unpacks a tar as it arrives: v7, ustar, GNU, star, Solaris and pax. */

import { badArchive, checkEntryCount, quoted, truncated } from '../bad-archive.ts';
import type { ByteStream } from '../input/byte-stream.ts';
import { describeContent, SAMPLE_BYTES } from '../not-an-archive.ts';
import type { MemberSink } from '../tree/tree-writer.ts';
import {
  decimalSize,
  hasTarMagic,
  isTarHeader,
  isZeros,
  type PaxRecord,
  parseHeader,
  parsePax,
  paxTime,
  TAR_BLOCK_BYTES,
  type TarHeader,
  textAt,
} from './tar-header.ts';
import { readGnuMap, readPaxMap } from './tar-sparse.ts';

/** One member's extended headers are held in memory. Extended attributes and sparse maps make them large. */
const MAX_EXTENDED_BYTES = 16 * 2 ** 20;
/** Bytes that make no file cost no quota, so a small compressed file could otherwise keep a thread busy for hours. */
const MAX_UNWRITTEN_BYTES = 4 * 2 ** 30;

export class TarParser {
  /** These come from the extended headers since the last member. */
  #records: PaxRecord[] = [];
  #extendedBytes = 0;
  #globalMtimeSeconds: number | undefined;
  #unwrittenBytes = 0;
  #memberCount = 0;

  constructor(
    private readonly input: ByteStream,
    private readonly writer: MemberSink,
    private readonly wasCompressed: boolean,
  ) {}

  /** Reads to the very end, since that is where a compressed file has its checksum. */
  run(): void {
    let block = this.input.upTo(TAR_BLOCK_BYTES);
    const hasNoHeader = !isTarHeader(block);
    for (; isTarHeader(block); block = this.input.upTo(TAR_BLOCK_BYTES)) this.#entry(block);
    this.#end(block, hasNoHeader);
  }

  #end(block: Buffer, first: boolean): void {
    const notTar = 'it is not an archive: what it holds is no tar';
    const whole = block.length === TAR_BLOCK_BYTES;
    if (first && !hasTarMagic(block) && !(whole && isZeros(block))) {
      const content = describeContent(Buffer.concat([Buffer.from(block), this.input.upTo(SAMPLE_BYTES)]));
      throw badArchive(content === undefined ? notTar : `it is not an archive: what it holds is ${content}`);
    }
    if (!isZeros(block)) throw whole ? badArchive('a tar header is damaged (a bad checksum)') : truncated();
    if (this.#records.length > 0) throw truncated();
    // Some writers leave out the end marker, but nothing else shows that a plain tar was not cut between two members.
    if (block.length === 0 && !this.wasCompressed) {
      throw badArchive("the tar's end marker is missing: its writer left it out, or it was cut between two members");
    }
    const second = this.input.upTo(TAR_BLOCK_BYTES);
    if (second.length === TAR_BLOCK_BYTES && !isZeros(second)) {
      throw badArchive(first ? notTar : 'a tar header is damaged (it is all zeros)');
    }
    this.input.drain((trailer) => {
      if (first && !isZeros(trailer)) throw badArchive(notTar);
      this.#countUnwritten(trailer.length);
    });
  }

  #entry(block: Buffer): void {
    const header = parseHeader(block);
    switch (header.type) {
      case 'x':
      case 'X':
        for (const record of this.#extended(header, parsePax)) this.#records.push(record);
        return;
      case 'g':
        this.#globalMtimeSeconds =
          paxTime(new Map(this.#extended(header, parsePax)).get('mtime')) ?? this.#globalMtimeSeconds;
        return;
      case 'L':
      case 'K': {
        const text = this.#extended(header, (body) => textAt(body, 0, body.length));
        // A pax record outranks a GNU long name, whichever comes first.
        this.#records.unshift([header.type === 'L' ? 'path' : 'linkpath', text]);
        return;
      }
      default:
        checkEntryCount(++this.#memberCount);
        this.#member(this.#withRecords(header), block);
        this.#records = [];
        this.#extendedBytes = 0;
    }
  }

  #extended<T>({ sizeBytes }: TarHeader, parse: (body: Buffer) => T): T {
    this.#extendedBytes += TAR_BLOCK_BYTES + sizeBytes;
    if (this.#extendedBytes > MAX_EXTENDED_BYTES) {
      throw badArchive(`a member's extended headers are over the limit of ${MAX_EXTENDED_BYTES} bytes`);
    }
    this.#countUnwritten(TAR_BLOCK_BYTES + sizeBytes);
    const parsed = parse(this.input.exactly(sizeBytes));
    this.#skipPadding(sizeBytes);
    return parsed;
  }

  #withRecords(header: TarHeader): TarHeader {
    if (this.#records.length === 0 && this.#globalMtimeSeconds === undefined) return header;
    const values = new Map(this.#records);
    const size = values.get('size');
    return {
      type: header.type,
      name: values.get('GNU.sparse.name') || values.get('path') || header.name,
      linkName: values.get('linkpath') || header.linkName,
      sizeBytes: size ? decimalSize(size) : header.sizeBytes,
      mtimeSeconds: paxTime(values.get('mtime')) ?? this.#globalMtimeSeconds ?? header.mtimeSeconds,
    };
  }

  /** Links, devices and directories have no body, whatever size their headers give. */
  #member(header: TarHeader, block: Buffer): void {
    const { type, name, linkName, sizeBytes, mtimeSeconds } = header;
    switch (type) {
      case '1':
        this.writer.hardLink(name, linkName);
        return;
      case '2':
        this.writer.symlink(name, linkName, mtimeSeconds);
        return;
      case '3': // Devices and named pipes hold no data, and a cache must not make them.
      case '4':
      case '6':
        return;
      case '5':
        this.writer.directory(name, mtimeSeconds);
        return;
      case 'A': // Solaris ACLs and attributes, star's inode records, GNU's rename scripts and volume labels.
      case 'E':
      case 'I':
      case 'N':
      case 'V':
        this.#skipBody(sizeBytes);
        return;
      case 'M':
        throw badArchive(`it is one volume of several, and has only part of ${quoted(name)}`);
    }
    // GNU's incremental dumps have their own type for a directory, and the oldest tars have only the slash.
    if (type === 'D' || name.endsWith('/')) {
      this.writer.directory(name, mtimeSeconds);
      this.#skipBody(sizeBytes);
    } else {
      this.#file(header, block);
    }
  }

  #file({ type, name, sizeBytes, mtimeSeconds }: TarHeader, block: Buffer): void {
    let sparse = type === 'S' ? readGnuMap(block, this.input, sizeBytes) : undefined;
    if (this.#records.length > 0) sparse ??= readPaxMap(this.#records, this.input, sizeBytes);
    const shape = { sizeBytes: sparse?.sizeBytes ?? sizeBytes, mtimeSeconds, extents: sparse?.extents };
    this.writer.file(name, shape, this.input);
    this.#skipPadding(sizeBytes);
  }

  #skipBody(sizeBytes: number): void {
    this.#countUnwritten(sizeBytes);
    this.input.skip(sizeBytes);
    this.#skipPadding(sizeBytes);
  }

  #skipPadding(sizeBytes: number): void {
    this.input.skip((TAR_BLOCK_BYTES - (sizeBytes % TAR_BLOCK_BYTES)) % TAR_BLOCK_BYTES);
  }

  #countUnwritten(bytes: number): void {
    this.#unwrittenBytes += bytes;
    if (this.#unwrittenBytes > MAX_UNWRITTEN_BYTES) {
      throw badArchive(`it has more than the limit of ${MAX_UNWRITTEN_BYTES} bytes that belong to no file`);
    }
  }
}
