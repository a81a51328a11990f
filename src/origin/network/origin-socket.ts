/** Opens a TCP socket that reads in large pieces. Node's own 64 KiB at a time makes a fast download a fifth slower. */

import { connect, type Socket } from 'node:net';

export const SOCKET_OPTIONS = { noDelay: true, keepAlive: true, keepAliveInitialDelay: 60_000, highWaterMark: 65_536 };
const READ_BYTES = { min: 64 * 1024, max: 1024 * 1024 };

/** All of a thread's sockets read into this. A buffer for each would outlive the quick collections, and pile up. */
const shared = Buffer.allocUnsafeSlow(READ_BYTES.max);
let openSockets = 0;

export function openSocket(host: string, port: number): Socket {
  // A socket that is paused holds on to its last piece, so the more there are, the smaller their pieces.
  const buffer = () => shared.subarray(0, Math.max(READ_BYTES.min, (2 * READ_BYTES.max) / openSockets));
  const callback = (lengthBytes: number) => socket.push(Buffer.from(shared.subarray(0, lengthBytes)));
  openSockets++;
  const socket: Socket = connect({ ...SOCKET_OPTIONS, host, port, onread: { buffer, callback } });
  return socket.once('close', () => openSockets--);
}
