/** What both ends of the block channel agree on: TLS 1.3 under the cluster's pre-shared key, and heartbeats. */
import type { Writable } from 'node:stream';
import type { SecureContextOptions } from 'node:tls';
import * as v from 'valibot';
import { hasCode } from '../../api/errors.ts';
import { amount, count, runLength, token } from '../../cluster/message-fields.ts';
import { MAX_THREADS } from '../../cluster/protocol.ts';
import type { FrameSigner } from './frame-signer.ts';

/** With no certificate at either end, only a holder of the key can finish the handshake. */
export const TLS_OPTIONS = {
  minVersion: 'TLSv1.3',
  ciphers: 'TLS_AES_128_GCM_SHA256',
  // Node's default has the ends agree on P-384, which makes a handshake five times as costly.
  ecdhCurve: 'X25519',
  // An empty list trusts no certificate, and spares loading the system's.
  ca: [],
} satisfies SecureContextOptions;

export const PSK_IDENTITY = 'dcache-p2p';

/** Asks for the blocks of a stride, to the end of the file. */
export const subscriptionSchema = v.object({
  key: token,
  cid: v.optional(token),
  first: count,
  step: v.pipe(count, v.minValue(1), v.maxValue(2 * MAX_THREADS)),
  run: runLength,
  /** No task is waiting for these blocks. */
  background: v.optional(v.boolean()),
});
export type Subscription = v.InferOutput<typeof subscriptionSchema>;

/** A parent with nothing to send says so this often, so that only silence means failure. */
export const HEARTBEAT_MS = 300;
/** This can be short, since a parent that is reported is only asked whether it is there. */
export const MAX_MISSED_BEATS = 4;

/** Between blocks, a heartbeat goes this often, so that the child can time the edge. */
export const BUSY_HEARTBEAT_MS = 100;
/** With no heartbeat for this long, the child counts the time without one. */
export const OVERDUE_HEARTBEAT_MS = 1.5 * HEARTBEAT_MS;

/** How the parent has spent the time since its last heartbeat. */
export const heartbeatSchema = v.object({
  /** It was ready for the child's next block, and had not been given it. */
  starvedMs: amount,
  /** It was waiting for its disk, or did not run. */
  stalledMs: amount,
  /** What it has sent of other files, to any child. */
  otherBlocks: amount,
});
export type Heartbeat = v.InferOutput<typeof heartbeatSchema>;

export function emptyHeartbeat(): Heartbeat {
  return { starvedMs: 0, stalledMs: 0, otherBlocks: 0 };
}

/** A child keeps a connection this long for its next subscription. A parent waits twice as long, so it rarely closes first. */
export const KEEP_IDLE_MS = 5000;
export const MAX_SHARERS = 256;

/** A child ends a subscription by closing its connection, so this is no fault. */
export function isHangUp(error: unknown): boolean {
  return hasCode(error, 'ECONNRESET', 'EPIPE');
}

export function writeFrame(socket: Writable, frame: Buffer, signer?: FrameSigner, sent?: () => void): void {
  if (!signer) return void socket.write(frame, sent);
  socket.cork();
  socket.write(signer.sign(frame));
  socket.write(frame, sent);
  socket.uncork();
}

/** What is written until the end of this turn of the event loop leaves together. */
export function gatherWrites(socket: Writable): void {
  if (socket.writableCorked) return;
  socket.cork();
  setImmediate(() => socket.uncork());
}
