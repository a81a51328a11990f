/** Reads from a borrowed descriptor without blocking the main thread. */

import { read } from 'node:fs';
import { promisify } from 'node:util';

/** Gives fewer than `length` bytes only at the end of the file. */
export async function readAt(fd: number, position: number, length: number): Promise<Buffer> {
  const { buffer, bytesRead } = await promisify(read)(fd, Buffer.allocUnsafe(length), 0, length, position);
  return buffer.subarray(0, bytesRead);
}
