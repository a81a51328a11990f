import fc from 'fast-check';
import { importer } from 'ipfs-unixfs-importer';
import { fixedSize } from 'ipfs-unixfs-importer/chunker';
import { balanced } from 'ipfs-unixfs-importer/layout';
import { CID } from 'multiformats/cid';
import * as raw from 'multiformats/codecs/raw';
import { sha256 as hasher } from 'multiformats/hashes/sha2';
import { expect, test } from 'vitest';
import { BLOCK_BYTES, BlockPool, cutIntoBlocks } from '../../src/content/block.ts';
import { canonicalCid, couldHaveRandomCid, Manifest } from '../../src/content/manifest.ts';
import { leafOf, parentOf } from '../../src/content/unixfs.ts';
import { referenceCid } from './reference-cid.ts';

const nowhere = { put: async (cid) => cid };

async function importedCid(content, options = {}) {
  const layout = balanced({ maxChildrenPerNode: 174 });
  const settings = { cidVersion: 1, rawLeaves: true, chunker: fixedSize({ chunkSize: BLOCK_BYTES }), layout };
  for await (const { cid } of importer([{ content }], nowhere, { ...settings, ...options })) return cid.toString();
}

/** No two chunks are equal, and none ends at a block's edge. */
async function* chunksOf(sizeBytes: number) {
  const chunkBytes = 100_003;
  for (let at = 0; at < sizeBytes; at += chunkBytes) yield Buffer.alloc(Math.min(chunkBytes, sizeBytes - at), `${at},`);
}

const EDGES = [1, 2, 174].flatMap((blocks) => [-1, 0, 1].map((offset) => blocks * BLOCK_BYTES + offset));

test.each([0, 1, ...EDGES])('the CID of %i bytes is the one that IPFS gives', async (sizeBytes) => {
  const manifest = new Manifest();
  for await (const block of cutIntoBlocks(chunksOf(sizeBytes), 0, new BlockPool())) {
    manifest.set(block.index, block.digest);
    block.release();
  }
  expect(await manifest.cid(sizeBytes)).toBe(await importedCid(chunksOf(sizeBytes)));
});

test('the CID of a tree of three levels is the one that IPFS gives', async () => {
  const blocks = 174 * 174 + 1;
  const block = Buffer.alloc(BLOCK_BYTES, 'x');
  const digest = await hasher.digest(block);
  const manifest = new Manifest();
  for (let index = 0; index < blocks; index++) manifest.set(index, digest.digest);
  const leaf = { cid: CID.createV1(raw.code, digest), size: BigInt(BLOCK_BYTES), block };
  async function* bufferImporter() {
    for (let index = 0; index < blocks; index++) yield async () => leaf;
  }
  expect(await manifest.cid(blocks * BLOCK_BYTES)).toBe(await importedCid(chunksOf(1), { bufferImporter }));
});

test('a CID has one canonical spelling, and other text has none', async () => {
  const cid = await new Manifest().cid(0);
  expect([cid, cid.toUpperCase(), 'bafy', '', '../x'].map(canonicalCid)).toEqual([cid, cid, ...Array(3)]);
});

test.each([174, 175, 348, 349, 400])('precomputing nodes while %i blocks arrive changes no CID', async (blocks) => {
  const sizeBytes = blocks * BLOCK_BYTES - 5;
  const [early, late] = [new Manifest(), new Manifest()];
  for (let index = 0; index < blocks; index++) {
    for (const manifest of [early, late]) manifest.set(index, Buffer.alloc(32, `${index}`));
    early.precompute(index + 1);
  }
  expect(await early.cid(sizeBytes)).toBe(await late.cid(sizeBytes));
});

const GiB = 2 ** 30;
const FULL = Buffer.alloc(32, 'a full block');
const LAST = Buffer.alloc(32, 'the last block');

function manifestOf(sizeBytes: number) {
  const blocks = Math.ceil(sizeBytes / BLOCK_BYTES);
  return new Manifest(Buffer.concat([Buffer.alloc(32 * (blocks - 1), FULL), LAST]));
}

/** Each power of two is as likely as any other, and so are the sizes beside it. */
const sizesUpTo = (maxBits: number) =>
  fc
    .integer({ min: 1, max: maxBits })
    .chain((bits) =>
      fc.oneof(
        fc.bigInt({ min: 2n ** BigInt(bits - 1), max: 2n ** BigInt(bits) }).map(Number),
        fc.constantFrom(2 ** bits - 1, 2 ** bits, 2 ** (bits - 1) + 1),
      ),
    );

test('the reference encoder agrees with IPFS', async () => {
  const sizeBytes = 175 * BLOCK_BYTES + 5;
  const content = Buffer.alloc(sizeBytes, 'x');
  const [full, last] = await Promise.all([BLOCK_BYTES, 5].map((bytes) => hasher.digest(content.subarray(0, bytes))));
  expect(referenceCid(sizeBytes, full.digest, last.digest)).toBe(await importedCid(content));
});

test.each([2 * GiB - 1, 2 * GiB, 3e9, 4 * GiB - 1, 4 * GiB, 10 * GiB, 20 * GiB])(
  "the CID of a shard of %i bytes is the reference encoder's",
  async (sizeBytes) => expect(await manifestOf(sizeBytes).cid(sizeBytes)).toBe(referenceCid(sizeBytes, FULL, LAST)),
);

test("a manifest of any size up to 32 GiB gives the reference encoder's CID", () =>
  fc.assert(
    fc.asyncProperty(sizesUpTo(35), async (sizeBytes) => {
      expect(await manifestOf(sizeBytes).cid(sizeBytes)).toBe(referenceCid(sizeBytes, FULL, LAST));
    }),
    { seed: 1, numRuns: 60 },
  ));

test("the nodes of a tree of any size up to 2^53 give the reference encoder's CID", () => {
  // No memory holds such a manifest, so each level is kept as one full node, its count, and the last node.
  const rootOf = (sizeBytes: number) => {
    let count = Math.ceil(sizeBytes / BLOCK_BYTES);
    let [full, last] = [leafOf(FULL, BLOCK_BYTES), leafOf(LAST, sizeBytes - (count - 1) * BLOCK_BYTES)];
    for (; count > 1; count = Math.ceil(count / 174)) {
      last = parentOf([...Array((count - 1) % 174).fill(full), last]);
      if (count > 174) full = parentOf(Array(174).fill(full));
    }
    return last.cid.toString();
  };
  fc.assert(
    fc.property(sizesUpTo(53), (sizeBytes) => rootOf(sizeBytes) === referenceCid(sizeBytes, FULL, LAST)),
    { seed: 1, numRuns: 150, examples: [[2 ** 53], [2 ** 53 - 1], [2 ** 31], [2 ** 32 - 1]] },
  );
});

test('the sizes that once got a random CID are known', () => {
  const sizes = [0, 2 * GiB - 1, 2 * GiB, 3e9, 4 * GiB - 1, 4 * GiB, 10 * GiB, 20 * GiB];
  expect(sizes.filter(couldHaveRandomCid)).toEqual([2 * GiB, 3e9, 4 * GiB - 1, 10 * GiB]);
});
