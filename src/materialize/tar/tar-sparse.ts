/** Reads a sparse file's map in each of its four forms: old GNU, and pax 0.0, 0.1 and 1.0. */

import { badArchive } from '../bad-archive.ts';
import type { ByteStream } from '../input/byte-stream.ts';
import type { Extent } from '../tree/tree-layout.ts';
import { checkedSize, decimalSize, numberAt, type PaxRecord, TAR_BLOCK_BYTES } from './tar-header.ts';

/** The map is held in memory. */
const MAX_EXTENTS = 1_000_000;
const MAX_DIGITS = 20;
const GNU_FIELD_BYTES = 12;

export interface SparseMap {
  readonly sizeBytes: number;
  readonly extents: readonly Extent[];
}

/** `block` is the member's header. More of the map may follow it, outside the `storedBytes`. */
export function readGnuMap(block: Buffer, input: ByteStream, storedBytes: number): SparseMap {
  const sizeBytes = checkedSize(numberAt(block, 483, GNU_FIELD_BYTES));
  const numbers: number[] = [];
  /** Returns whether another block follows. */
  const collect = (from: Buffer, start: number, end: number): boolean => {
    for (let at = start; at < end && from[at] !== 0; at += GNU_FIELD_BYTES) {
      numbers.push(checkedSize(numberAt(from, at, GNU_FIELD_BYTES)));
    }
    checkExtentCount(numbers.length / 2);
    return from[end] !== 0;
  };
  for (let more = collect(block, 386, 482); more; ) more = collect(input.exactly(TAR_BLOCK_BYTES), 0, 504);
  return checkedMap(numbers, sizeBytes, storedBytes);
}

/** Returns undefined unless the member is sparse. In version 1.0 the `storedBytes` begin with the map. */
export function readPaxMap(records: PaxRecord[], input: ByteStream, storedBytes: number): SparseMap | undefined {
  const values = new Map(records);
  const size = values.get('GNU.sparse.realsize') ?? values.get('GNU.sparse.size');
  if (size === undefined) return undefined;
  const major = values.get('GNU.sparse.major') ?? '0';
  if (major === '1') {
    const { numbers, mapBytes } = readMapLines(input);
    return checkedMap(numbers, decimalSize(size), storedBytes - mapBytes);
  }
  if (major !== '0') throw badArchive('it has a sparse file of an unknown version');
  const texts =
    values.get('GNU.sparse.map')?.split(',') ??
    records.filter(([key]) => key === 'GNU.sparse.offset' || key === 'GNU.sparse.numbytes').map(([, value]) => value);
  return checkedMap(texts.map(decimalSize), decimalSize(size), storedBytes);
}

function readMapLines(input: ByteStream): { numbers: number[]; mapBytes: number } {
  let textBytes = 0;
  const line = (): number => {
    let text = '';
    for (let byte = input.byte(); byte !== 0x0a; byte = input.byte()) {
      text += String.fromCharCode(byte);
      if (text.length > MAX_DIGITS) throw damaged();
    }
    textBytes += text.length + 1;
    return decimalSize(text);
  };
  const extentCount = line();
  checkExtentCount(extentCount);
  const numbers = Array.from({ length: 2 * extentCount }, line);
  const mapBytes = Math.ceil(textBytes / TAR_BLOCK_BYTES) * TAR_BLOCK_BYTES;
  input.skip(mapBytes - textBytes);
  return { numbers, mapBytes };
}

/** `numbers` alternates offsets and lengths. */
function checkedMap(numbers: readonly number[], sizeBytes: number, dataBytes: number): SparseMap {
  const extents: Extent[] = [];
  let end = 0;
  let mappedBytes = 0;
  for (let at = 0; at < numbers.length; at += 2) {
    const extent = { offset: numbers[at] as number, sizeBytes: numbers[at + 1] ?? Number.NaN };
    if (extent.sizeBytes === 0) continue;
    if (extent.offset < end) throw damaged();
    end = extent.offset + extent.sizeBytes;
    mappedBytes += extent.sizeBytes;
    extents.push(extent);
  }
  if (end > sizeBytes || mappedBytes !== dataBytes) throw damaged();
  return { sizeBytes, extents };
}

function checkExtentCount(count: number): void {
  if (count > MAX_EXTENTS) throw badArchive(`a sparse file has more than the limit of ${MAX_EXTENTS} extents`);
}

function damaged(): Error {
  return badArchive('the map of a sparse file is damaged');
}
