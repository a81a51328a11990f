/**
 * Opens a connection to a name that may have several addresses, as RFC 8305 (Happy Eyeballs) describes. Node's own
 * `autoSelectFamily` closes each attempt when it begins the next, so one lost packet can lose the only good address.
 */

import dns, { type LookupAddress } from 'node:dns';
import type { Socket } from 'node:net';
import { Timeout } from './http-failures.ts';
import { openSocket } from './origin-socket.ts';

/** How long an attempt runs alone, as the RFC recommends. */
const HEAD_START_MS = 250;

export function connectTo(host: string, port: number, timeoutMs: number): Promise<Socket> {
  return new Promise((resolve, reject) => {
    const attempts = new Set<Socket>();
    let untried: LookupAddress[] = [];
    let headStart: NodeJS.Timeout | undefined;
    let isOver = false;
    const deadline = setTimeout(() => finish(new Timeout('CONNECT')), timeoutMs).unref();

    function finish(outcome: Socket | Error): void {
      isOver = true;
      clearTimeout(deadline);
      clearTimeout(headStart);
      for (const socket of attempts) if (socket !== outcome) socket.destroy();
      if (outcome instanceof Error) reject(outcome);
      else resolve(outcome);
    }

    function tryNext(): void {
      clearTimeout(headStart);
      const next = untried.shift();
      if (next === undefined || isOver) return;
      const socket = openSocket(next.address, port);
      attempts.add(socket);
      socket.once('connect', () => finish(socket));
      socket.once('error', (error) => {
        attempts.delete(socket);
        if (attempts.size === 0 && untried.length === 0) finish(error);
        else tryNext();
      });
      headStart = setTimeout(tryNext, HEAD_START_MS);
    }

    dns.lookup(host, { all: true, hints: dns.ADDRCONFIG }, (error, addresses) => {
      if (error) return finish(error);
      untried = alternating(addresses);
      tryNext();
    });
  });
}

/** Alternates IPv4 and IPv6, so that a family with no route delays the connection only once. */
function alternating(addresses: readonly LookupAddress[]): LookupAddress[] {
  const preferred = addresses.filter(({ family }) => family === addresses[0]?.family);
  const others = addresses.filter((address) => !preferred.includes(address));
  return [...preferred.flatMap((address) => [address, ...others.splice(0, 1)]), ...others];
}
