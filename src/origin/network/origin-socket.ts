/** Opens a TCP socket that reads in large pieces. Node's own 64 KiB at a time makes a fast download a fifth slower. */

import { connect, type Socket } from 'node:net';

export const SOCKET_OPTIONS = { noDelay: true, keepAlive: true, keepAliveInitialDelay: 60_000, highWaterMark: 65_536 };
/** A socket that is paused holds on to its last piece, so pieces are smaller once a thread has more than a few sockets. */
const READ_BYTES = { fewSockets: 3, amongFew: 1024 * 1024, amongMany: 128 * 1024 };

/** All of a thread's sockets read into this. A buffer for each would outlive the quick collections, and pile up. */
const shared = Buffer.allocUnsafeSlow(READ_BYTES.amongFew);
let openSockets = 0;

export function openSocket(host: string, port: number): Socket {
  const buffer = () => (openSockets > READ_BYTES.fewSockets ? shared.subarray(0, READ_BYTES.amongMany) : shared);
  const callback = (lengthBytes: number) => socket.push(Buffer.from(shared.subarray(0, lengthBytes)));
  openSockets++;
  const socket: Socket = connect({ ...SOCKET_OPTIONS, host, port, onread: { buffer, callback } });
  return socket.once('close', () => openSockets--);
}
