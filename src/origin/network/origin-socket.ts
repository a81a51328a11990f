/** Opens a TCP socket that reads in large pieces. Node's own 64 KiB at a time makes a fast download a tenth slower. */

import { connect, type Socket } from 'node:net';

export const SOCKET_OPTIONS = { noDelay: true, keepAlive: true, keepAliveInitialDelay: 60_000, highWaterMark: 65_536 };
const MAX_READ_BYTES = 1024 * 1024;

export function openSocket(host: string, port: number): Socket {
  let unused = Buffer.alloc(0);
  const buffer = () => {
    if (unused.length < MAX_READ_BYTES / 4) unused = Buffer.allocUnsafeSlow(MAX_READ_BYTES);
    return unused;
  };
  const callback = (lengthBytes: number) => {
    const chunk = unused.subarray(0, lengthBytes);
    unused = unused.subarray(lengthBytes);
    return socket.push(chunk);
  };
  const socket: Socket = connect({ ...SOCKET_OPTIONS, host, port, onread: { buffer, callback } });
  return socket;
}
