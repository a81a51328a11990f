/** What both ends of the block channel agree on: TLS 1.3 under the cluster's pre-shared key, and heartbeats. */
import type { SecureContextOptions } from 'node:tls';

/** With no certificate at either end, only a holder of the key can finish the handshake. */
export const TLS_OPTIONS = {
  minVersion: 'TLSv1.3',
  ciphers: 'TLS_AES_128_GCM_SHA256',
  // An empty list trusts no certificate, and spares loading the system's.
  ca: [],
} satisfies SecureContextOptions;

export const PSK_IDENTITY = 'dcache-p2p';

/** A parent with nothing to send says so this often, so that only silence means failure. */
export const HEARTBEAT_MS = 300;
/** Short, since a parent that is reported is only asked whether it is there. */
export const MAX_MISSED_BEATS = 4;
