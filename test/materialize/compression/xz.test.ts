/** The real xz writes every input here. */

import { execFileSync } from 'node:child_process';
import { crc32 } from 'node:zlib';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { Dictionary } from '../../../src/materialize/compression/lzma-dictionary.ts';
import { lzmaFileOutput } from '../../../src/materialize/compression/lzma-streams.ts';
import { xzOutput } from '../../../src/materialize/compression/xz.ts';
import { ByteStream } from '../../../src/materialize/input/byte-stream.ts';
import { flipped, noise } from '../builders.ts';

const xz = (options, input) => execFileSync('xz', options.split(/ +/), { input, maxBuffer: 2 ** 26 });

/** Arrives in pieces that all use the same memory, as a file's chunks do. */
function decode(packed, { output = xzOutput, pieceBytes = 9973, dictionary = new Dictionary() } = {}) {
  function* pieces() {
    const memory = Buffer.alloc(pieceBytes);
    for (let at = 0; at < packed.length; at += pieceBytes) yield memory.subarray(0, packed.copy(memory, 0, at));
  }
  return Buffer.concat(Array.from(output(new ByteStream(pieces()), dictionary), (bytes) => Buffer.from(bytes)));
}

/** Half of it is bytes of the instructions that the filters look for, so those often overlap and straddle pieces. */
function machineCode(length, seed = 0) {
  const common = [0, 0, 0xff, 0xff, 0xe8, 0xe8, 0xe9, 0xeb, 0xf0, 0xf8, 0x94, 0x90, 0x48, 0x40, 0x7f, 0x16, 0x50];
  const other = noise(length, seed + 1);
  return noise(length, seed).map((byte, at) => (byte < 128 ? common[byte % common.length] : other[at]));
}

const text = Buffer.from(Array.from({ length: 9000 }, (_, n) => `line ${n % 700} of ${(n * n) % 9973}\n`).join(''));
const code = Buffer.from(machineCode(150_001));
const mixed = Buffer.concat([text, noise(140_000), code.subarray(0, 30_000), Buffer.alloc(70_000), text]);
const PROCESSORS = ['x86', 'arm', 'armthumb', 'arm64', 'powerpc', 'ia64', 'sparc'];

test.each([
  ...PROCESSORS.flatMap((name) => [
    `--${name}`,
    `--${name}=start=${2 ** 31 - 4096}`,
    `--${name}=start=${2 ** 32 - 4096}`,
  ]),
  '--delta',
  '--delta=dist=7',
  '--delta=dist=256',
  '--x86 --delta=dist=2 --arm64=start=64',
  '--ia64 --armthumb --x86',
])('undoes %s', (filters) => {
  const lzma2 = '--lzma2=preset=0,dict=4KiB';
  const filtered = xz(`-d --format=raw ${lzma2}`, xz(`--format=raw ${filters} ${lzma2}`, code));
  expect(filtered.filter((byte, at) => byte !== code[at]).length).toBeGreaterThan(20);
  expect(decode(xz(`${filters} ${lzma2} -C none`, code)).equals(code)).toBe(true);
});

test.each([
  '-0 -C none',
  '-9e -C crc32',
  '-1 -T2 --block-size=100001 -C sha256',
  '--block-list=1,2,3,70000 --x86 --lzma2=preset=1',
  '--lzma2=dict=4KiB,lc=0,lp=4,pb=4',
  '--lzma2=dict=96KiB,lc=4,lp=0,pb=0,nice=273',
  '--lzma2=preset=0,dict=128MiB',
])('reads what xz %s writes', (options) => expect(decode(xz(options, mixed)).equals(mixed)).toBe(true));

test('reads any mixture of data, filters, properties and blocks', () => {
  const kinds = { text, code, noise: noise(80_000), zeros: Buffer.alloc(80_000) };
  const run = fc.tuple(fc.constantFrom(...Object.keys(kinds)), fc.nat(80_000));
  const filter = fc.constantFrom(...PROCESSORS.map((name) => `--${name}`), '--delta=dist=3');
  const options = fc
    .tuple(fc.array(filter, { maxLength: 3 }), fc.nat(2), fc.nat(2), fc.nat(4), fc.integer({ min: 4096, max: 200_000 }))
    .map(([filters, lc, lp, pb, size]) => {
      return `--block-size=${3 * size} ${filters.join(' ')} --lzma2=preset=1,lc=${lc},lp=${lp},pb=${pb},dict=${size}`;
    });
  const property = fc.property(fc.array(run, { maxLength: 4 }), options, (runs, chosen) => {
    const content = Buffer.concat(runs.map(([kind, length]) => kinds[kind].subarray(0, length)));
    return decode(xz(chosen, content)).equals(content);
  });
  fc.assert(property, { seed: 1, numRuns: 25 });
});

test('a dictionary over the limit is refused by name, but only if a match needs it', () => {
  const dictionary = new Dictionary(2 ** 20);
  const twice = (gapBytes) => Buffer.concat([noise(999), Buffer.alloc(gapBytes), noise(999), Buffer.alloc(2 ** 20)]);
  const near = twice(2 ** 20 - 999);
  expect(decode(xz('-2', near), { dictionary }).equals(near)).toBe(true);
  const far = xz('-2', twice(2 ** 20 - 998));
  expect(() => decode(far, { dictionary })).toThrow('xz dictionary of 2 MiB is over the limit of 1 MiB');
});

test.each(['crc32', 'crc64', 'sha256'])('no byte can be changed or cut off unnoticed (%s)', (check) => {
  const packed = xz(`-T2 --block-size=300 --x86 --lzma2=dict=4KiB -C ${check}`, text.subarray(0, 500));
  for (let at = 0; at < packed.length; at++) {
    expect(() => decode(flipped(packed, at)), `byte ${at}`).toThrow();
    expect(() => decode(packed.subarray(0, at)), `${at} bytes`).toThrow('truncated');
  }
});

test('names a filter that only a later xz writes', () => {
  const packed = xz('-T1 --x86 --lzma2=preset=0', text);
  packed[14] = 11;
  packed.writeUInt32LE(crc32(packed.subarray(12, 20)), 20);
  expect(() => decode(packed)).toThrow('filter (RISC-V) is not supported');
});

describe('a .lzma file', () => {
  const packed = xz('--format=lzma --lzma1=preset=1,dict=64KiB', mixed);
  const read = (bytes) => decode(bytes, { output: lzmaFileOutput });
  const stating = (sizeBytes) => {
    const copy = Buffer.from(packed);
    copy.writeBigInt64LE(BigInt(sizeBytes), 5);
    return copy;
  };

  test('may state its size, and may be padded with zeros', () => {
    const forms = [packed, stating(mixed.length), Buffer.concat([packed, Buffer.alloc(999)])];
    expect(forms.map((bytes) => read(bytes).equals(mixed))).toEqual([true, true, true]);
  });

  test('needs no end marker if it states its size', () => {
    // A lone LZMA2 chunk is such data, behind six bytes and before one.
    const body = xz('--format=raw --lzma2=preset=1,dict=64KiB', text).subarray(6, -1);
    expect(read(Buffer.concat([stating(text.length).subarray(0, 13), body])).equals(text)).toBe(true);
  });

  test('is refused if it is cut, has another size than it states, or has junk after it', () => {
    for (const length of [15, 100_000, -1]) expect(() => read(packed.subarray(0, length))).toThrow('truncated');
    expect(() => read(stating(mixed.length - 1))).toThrow('longer than');
    expect(() => read(stating(mixed.length + 1))).toThrow('a bad end');
    expect(() => read(Buffer.concat([packed, Buffer.from('junk')]))).toThrow('after its end');
  });
});
