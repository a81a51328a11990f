/** A UnixFS encoder written from the specifications, in big integers. It shares no code with the program or its libraries. */
import { createHash } from 'node:crypto';

const CHUNK = 262_144n;
const WIDTH = 174n;

function varint(value: bigint) {
  return value < 128n ? [Number(value)] : [Number(value % 128n) + 128, ...varint(value / 128n)];
}

const number = (field: bigint, value: bigint) => [...varint(field * 8n), ...varint(value)];
const bytes = (field: bigint, value) => [...varint(field * 8n + 2n), ...varint(BigInt(value.length)), ...value];
const cid = (codec: number, digest) => [1, codec, 0x12, 32, ...digest];

function base32(octets) {
  const bits = octets.map((octet) => octet.toString(2).padStart(8, '0')).join('');
  const letter = (group) => 'abcdefghijklmnopqrstuvwxyz234567'[Number.parseInt(group.padEnd(5, '0'), 2)];
  return `b${bits
    .match(/.{1,5}/g)
    .map(letter)
    .join('')}`;
}

/** The CID of a file whose blocks all have the digest `full`, but for the last one. */
export function referenceCid(sizeBytes: number, full: Uint8Array, last: Uint8Array): string {
  /** The subtree that has room for `capacity` bytes and holds `size`. */
  const subtree = (capacity: bigint, size: bigint, isLast: boolean) => {
    if (capacity === CHUNK) return { cid: cid(0x55, isLast ? last : full), size, total: size };
    const step = capacity / WIDTH;
    const before = (size - 1n) / step;
    const children = [
      ...(before > 0n ? Array(Number(before)).fill(subtree(step, step, false)) : []),
      subtree(step, size - before * step, isLast),
    ];
    const links = children.flatMap((child) =>
      bytes(2n, [...bytes(1n, child.cid), ...bytes(2n, []), ...number(3n, child.total)]),
    );
    const data = [...number(1n, 2n), ...number(3n, size), ...children.flatMap((child) => number(4n, child.size))];
    const block = Uint8Array.from([...links, ...bytes(1n, data)]);
    const total = children.reduce((sum, child) => sum + child.total, BigInt(block.length));
    return { cid: cid(0x70, createHash('sha256').update(block).digest()), size, total };
  };
  let capacity = CHUNK;
  while (capacity < BigInt(sizeBytes)) capacity *= WIDTH;
  return base32(subtree(capacity, BigInt(sizeBytes), true).cid);
}
