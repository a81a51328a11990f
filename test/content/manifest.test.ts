import { importer } from 'ipfs-unixfs-importer';
import { fixedSize } from 'ipfs-unixfs-importer/chunker';
import { balanced } from 'ipfs-unixfs-importer/layout';
import { CID } from 'multiformats/cid';
import * as raw from 'multiformats/codecs/raw';
import { sha256 as hasher } from 'multiformats/hashes/sha2';
import { expect, test } from 'vitest';
import { BLOCK_BYTES, BlockPool, cutIntoBlocks } from '../../src/content/block.ts';
import { canonicalCid, Manifest } from '../../src/content/manifest.ts';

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

test('so is the CID of a tree of three levels, whose 7.4 GiB of leaves are hashed only once', async () => {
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

test('a CID has one spelling, and other text is none', async () => {
  const cid = await new Manifest().cid(0);
  expect([cid, cid.toUpperCase(), 'bafy', '', '../x'].map(canonicalCid)).toEqual([cid, cid, ...Array(3)]);
});

test.each([174, 175, 348, 349, 400])('settling %i blocks as they come changes no CID', async (blocks) => {
  const sizeBytes = blocks * BLOCK_BYTES - 5;
  const [early, late] = [new Manifest(), new Manifest()];
  for (let index = 0; index < blocks; index++) {
    for (const manifest of [early, late]) manifest.set(index, Buffer.alloc(32, `${index}`));
    early.settle(index + 1);
  }
  expect(await early.cid(sizeBytes)).toBe(await late.cid(sizeBytes));
});
