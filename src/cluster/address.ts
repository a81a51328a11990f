/** Where agents are. */
import { isIPv6 } from 'node:net';
import { DcacheError, hasCode, messageOf } from '../api/errors.ts';

export const DEFAULT_PORT = 7400;

/** An agent's control port. Its blocks are on the next one. */
export interface Address {
  readonly host: string;
  readonly port: number;
}

/** One run of an agent. A restart gives a new id, so nothing that was known about the old run is believed of it. */
export interface Peer extends Address {
  readonly id: string;
  /** Members with none share one zone. */
  readonly zone?: string;
}

export function blockAddress({ host, port }: Address): Address {
  return { host, port: port + 1 };
}

export function formatAddress({ host, port }: Address): string {
  return isIPv6(host) ? `[${host}]:${port}` : `${host}:${port}`;
}

export function parseAddress(text: string): Address {
  if (isIPv6(text)) return { host: text, port: DEFAULT_PORT };
  const [, bracketed, plain, digits] = /^(?:\[([\da-f:.]+)\]|([\w.-]+))(?::(\d+))?$/i.exec(text) ?? [];
  const host = bracketed ?? plain;
  const port = Number(digits ?? DEFAULT_PORT);
  if (!host || /^\d+$/.test(host) || port < 1 || port > 65_534) {
    throw new DcacheError('USAGE', `"${text}" is not HOST or HOST:PORT, with a port from 1 to 65534`);
  }
  return { host: host.toLowerCase(), port };
}

export function isLoopback(host: string): boolean {
  return host.startsWith('127.') || host === '::1';
}

export function cannotListen(
  address: Address,
  cause: unknown,
  advice = 'An agent needs the port of --listen and the next one.',
): DcacheError {
  const reason =
    hasCode(cause, 'EADDRINUSE') || messageOf(cause).includes('EADDRINUSE')
      ? 'the port is already in use'
      : (/listen E[A-Z]+: .*/.exec(messageOf(cause))?.[0] ?? messageOf(cause));
  return new DcacheError('CONFIG', `cannot listen on ${formatAddress(address)}: ${reason}. ${advice}`, { cause });
}

/** The agent is not at its address any more: nothing listens there, or another agent does. */
export class Refused extends Error {}
