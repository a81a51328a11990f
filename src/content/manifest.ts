/** Holds a file's block digests, and computes its UnixFS CID from them. */
import { setImmediate } from 'node:timers/promises';
import { CID } from 'multiformats/cid';
import { BLOCK_BYTES, blockCount, blockLength, DIGEST_BYTES, sha256 } from './block.ts';
import { type DagNode, leafOf, parentOf } from './unixfs.ts';

/** A node of a balanced UnixFS tree has at most this many children. */
export const LINKS_PER_NODE = 174;
/** Matches a base32 CIDv1 of a raw block or a UnixFS node, by SHA-256. That is much quicker than parsing. */
const OWN_CID = /^baf(kre|ybe)i[a-h][a-z2-7]{50}[aeimquy4]$/;

/** Identifies a complete file. */
export interface Content {
  readonly cid: string;
  readonly sizeBytes: number;
}

export class Manifest {
  /** These are the first nodes of the tree's lowest level. */
  private readonly precomputed: DagNode[] = [];

  constructor(private digests: Buffer = Buffer.alloc(0)) {}

  /** The CID of a file of one block holds its only digest. */
  static ofSingleBlock(cid: string): Manifest {
    return new Manifest(Buffer.from(CID.parse(cid).multihash.digest));
  }

  get(index: number): Buffer {
    return this.digests.subarray(index * DIGEST_BYTES, (index + 1) * DIGEST_BYTES);
  }

  set(index: number, digest: Uint8Array): void {
    const end = (index + 1) * DIGEST_BYTES;
    if (end > this.digests.length) this.digests = Buffer.concat([this.digests], 2 * end);
    this.digests.set(digest, index * DIGEST_BYTES);
  }

  bytes(sizeBytes: number): Buffer {
    return this.digests.subarray(0, blockCount(sizeBytes) * DIGEST_BYTES);
  }

  /** Builds a node from the first `blocks` digests ahead of time, since tasks wait for `cid`. */
  precompute(blocks: number): void {
    const first = this.precomputed.length * LINKS_PER_NODE;
    // The last of them may be the file's last, and short.
    if (first + LINKS_PER_NODE >= blocks) return;
    const leafAt = (offset: number) => this.leaf(first + offset, blocks * BLOCK_BYTES);
    this.precomputed.push(parentOf(Array.from({ length: LINKS_PER_NODE }, (_, offset) => leafAt(offset))));
  }

  async cid(sizeBytes: number): Promise<string> {
    if (sizeBytes === 0) return leafOf(sha256(''), 0).cid.toString();
    const count = blockCount(sizeBytes);
    if (count === 1) return this.leaf(0, sizeBytes).cid.toString();
    const first = this.precomputed.length * LINKS_PER_NODE;
    let level = [
      ...this.precomputed,
      ...(await parentsOf(count - first, (index) => this.leaf(first + index, sizeBytes))),
    ];
    while (level.length > 1) {
      const children = level;
      level = await parentsOf(children.length, (index) => children[index] as DagNode);
    }
    return (level[0] as DagNode).cid.toString();
  }

  private leaf(index: number, sizeBytes: number): DagNode {
    return leafOf(this.get(index), blockLength(index, sizeBytes));
  }
}

/** Returns a CID as this program writes it, or undefined if the text is no CID. */
export function canonicalCid(text: string): string | undefined {
  if (OWN_CID.test(text)) return text;
  try {
    return CID.parse(/^B[A-Z2-7]+$/.test(text) ? text.toLowerCase() : text)
      .toV1()
      .toString();
  } catch {
    return undefined;
  }
}

/**
 * Says whether the first release gave a file of this size a random CID, which its caches and locks still hold. It did
 * so if any node of the tree covered from 2 to 4 GiB, as only the last one of the second level can.
 */
export function couldHaveRandomCid(sizeBytes: number): boolean {
  const lastSubtreeBytes = sizeBytes % (LINKS_PER_NODE ** 2 * BLOCK_BYTES);
  return lastSubtreeBytes >= 2 ** 31 && lastSubtreeBytes < 2 ** 32;
}

async function parentsOf(count: number, child: (index: number) => DagNode): Promise<DagNode[]> {
  const parents: DagNode[] = [];
  for (let first = 0; first < count; first += LINKS_PER_NODE) {
    // A huge file has thousands of nodes, and heartbeats must go out meanwhile.
    if (first > 0) await setImmediate();
    parents.push(parentOf(Array.from({ length: Math.min(LINKS_PER_NODE, count - first) }, (_, i) => child(first + i))));
  }
  return parents;
}
