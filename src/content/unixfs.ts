/** Encodes the nodes of a file's UnixFS tree, whose root is the file's CID. */
import * as dagPb from '@ipld/dag-pb';
import { varint } from 'multiformats';
import { CID } from 'multiformats/cid';
import * as raw from 'multiformats/codecs/raw';
import * as Digest from 'multiformats/hashes/digest';
import { sha256 as sha256Hasher } from 'multiformats/hashes/sha2';
import { sha256 } from './block.ts';

/** These are the protobuf tags of UnixFS's `Data` message, whose fields are all varints. */
const TAG = { type: 0x08, fileSize: 0x18, blockSize: 0x20 };
const FILE_TYPE = 2;

export interface DagNode {
  readonly cid: CID;
  readonly fileBytes: number;
  /** This is the encoded size of the node and of all below it. */
  readonly dagBytes: number;
}

export function leafOf(digest: Uint8Array, lengthBytes: number): DagNode {
  return { cid: cidOf(raw.code, digest), fileBytes: lengthBytes, dagBytes: lengthBytes };
}

/** Encodes the `Data` message itself, since ipfs-unixfs 13 writes uninitialised bytes for sizes from 2 to 4 GiB. */
export function parentOf(children: readonly DagNode[]): DagNode {
  const fileBytes = children.reduce((sum, child) => sum + child.fileBytes, 0);
  const blockSizes = children.flatMap((child) => [TAG.blockSize, child.fileBytes]);
  const encoded = dagPb.encode({
    Data: varints([TAG.type, FILE_TYPE, TAG.fileSize, fileBytes, ...blockSizes]),
    Links: children.map((child) => ({ Name: '', Tsize: child.dagBytes, Hash: child.cid })),
  });
  return {
    cid: cidOf(dagPb.code, sha256(encoded)),
    fileBytes,
    dagBytes: children.reduce((sum, child) => sum + child.dagBytes, encoded.length),
  };
}

function cidOf(codec: number, digest: Uint8Array): CID {
  return CID.createV1(codec, Digest.create(sha256Hasher.code, digest));
}

function varints(numbers: readonly number[]): Uint8Array {
  const bytes = new Uint8Array(numbers.reduce((sum, number) => sum + varint.encodingLength(number), 0));
  let offset = 0;
  for (const number of numbers) {
    varint.encodeTo(number, bytes, offset);
    offset += varint.encodingLength(number);
  }
  return bytes;
}
