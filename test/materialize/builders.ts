/** Writes tars and zips field by field, including ones that no honest tool would write. */

import { createCipheriv } from 'node:crypto';
import { crc32, deflateRawSync } from 'node:zlib';

/** Repeatable bytes that do not compress. */
export function noise(length, seed = 0) {
  return createCipheriv('aes-128-ctr', Buffer.alloc(16, seed), Buffer.alloc(16)).update(Buffer.alloc(length));
}

export function flipped(bytes, at) {
  const copy = Buffer.from(bytes);
  copy[at < 0 ? copy.length + at : at] ^= 0x10;
  return copy;
}

const TYPE_FLAGS = { file: '0', hardLink: '1', symlink: '2', directory: '5' };

export function tarEntry({ name, type = 'file', content = '', target = '', mode = 0o644, mtime = 1e9, size }) {
  const body = Buffer.from(content);
  const header = Buffer.alloc(512);
  header.write(name, 0, 100, 'latin1');
  header.write(mode.toString(8), 100);
  header.write((size ?? body.length).toString(8), 124);
  header.write(mtime.toString(8), 136);
  header.write(' '.repeat(8) + (TYPE_FLAGS[type] ?? type), 148);
  header.write(target, 157, 100, 'latin1');
  header.write('ustar\x0000', 257);
  header.write(`${header.reduce((sum, byte) => sum + byte).toString(8)}\0`, 148);
  return Buffer.concat([header, body, Buffer.alloc(-body.length & 511)]);
}

export function tarOf(entries) {
  return Buffer.concat([...entries.map(tarEntry), Buffer.alloc(1024)]);
}

export function pax(records) {
  const lines = Object.entries(records).map(([key, value]) => {
    const rest = ` ${key}=${value}\n`;
    return String(Buffer.byteLength(rest) + 6).padStart(6, '0') + rest;
  });
  return { name: 'pax', type: 'x', content: lines.join('') };
}

/** Little-endian fields, given as width, value, width, value and so on. */
export function fields(...layout) {
  const bytes = Buffer.alloc(8 * layout.length);
  let length = 0;
  for (let at = 0; at < layout.length; length += layout[at], at += 2) {
    bytes.writeUIntLE(layout[at + 1], length, Math.min(layout[at], 6));
  }
  return bytes.subarray(0, length);
}

const UNIX_MODES = { file: 0o104777, symlink: 0o120777, directory: 0o40700 };

export function zipOf(entries, { statedCount = entries.length % 0x10000 } = {}) {
  const body = [];
  const index = [];
  let offset = 0;
  for (const entry of entries) {
    const { type = 'file', host = 3, flags = 0, extra = Buffer.alloc(0) } = entry;
    const name = Buffer.from(type === 'directory' ? `${entry.name}/` : entry.name, 'latin1');
    const content = Buffer.from(entry.target ?? entry.content ?? '');
    const { method = content.length > 0 ? 8 : 0, size = content.length } = entry;
    const packed = entry.packed ?? (method === 8 ? deflateRawSync(content) : content);
    const shared = fields(2, 20, 2, flags, 2, method, 4, 0x2b210000, 4, crc32(content), 4, packed.length, 4, size);
    body.push(fields(4, 0x04034b50), shared, fields(2, name.length, 2, 0), name, packed);
    const rest = fields(2, name.length, 2, extra.length, 8, 0, 2, host === 3 ? UNIX_MODES[type] : 0, 4, offset);
    index.push(fields(4, 0x02014b50, 1, 20, 1, host), shared, rest, name, extra);
    offset += 30 + name.length + packed.length;
  }
  const indexBytes = Buffer.concat(index);
  const end = fields(4, 0x06054b50, 4, 0, 2, statedCount, 2, statedCount, 4, indexBytes.length, 4, offset, 2, 0);
  return Buffer.concat([Buffer.concat(body), indexBytes, end]);
}
