/** The libp2p node under the control plane: TCP, a private network, Noise and yamux. */
import { isIPv4, isIPv6 } from 'node:net';
import { noise } from '@chainsafe/libp2p-noise';
import { yamux } from '@chainsafe/libp2p-yamux';
import { preSharedKey } from '@libp2p/pnet';
import { tcp } from '@libp2p/tcp';
import { type Multiaddr, multiaddr } from '@multiformats/multiaddr';
import { createLibp2p, type Libp2p } from 'libp2p';
import type { Address } from '../../cluster/address.ts';

/** libp2p's own limits suit the open internet, and would refuse a job whose nodes all dial at once. */
const MAX_CONNECTIONS = 4096;
export const DIAL_TIMEOUT_MS = 5000;

export function toMultiaddr({ host, port }: Address): Multiaddr {
  return multiaddr(`/${isIPv4(host) ? 'ip4' : isIPv6(host) ? 'ip6' : 'dns'}/${host}/tcp/${port}`);
}

/** The node is not started, so that its handlers can be in place first. */
export function createNode(listen: Address, key: Buffer): Promise<Libp2p> {
  return createLibp2p({
    start: false,
    addresses: { listen: [toMultiaddr(listen).toString()] },
    transports: [tcp({ backlog: MAX_CONNECTIONS })],
    connectionProtector: preSharedKey({ psk: key }),
    connectionEncrypters: [noise()],
    // Membership watches a few neighbours. Pinging every connection would grow with the cluster.
    streamMuxers: [yamux({ enableKeepAlive: false })],
    connectionMonitor: { enabled: false },
    connectionManager: {
      maxConnections: MAX_CONNECTIONS,
      maxIncomingPendingConnections: MAX_CONNECTIONS,
      inboundConnectionThreshold: MAX_CONNECTIONS,
      maxDialQueueLength: MAX_CONNECTIONS,
    },
  });
}
