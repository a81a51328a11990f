/** The addresses of agents, and how they are written. */
import { isIPv6 } from 'node:net';
import { DcacheError } from '../api/errors.ts';

export const DEFAULT_PORT = 7400;

/** An address names an agent's control port. Its block port is the next one. */
export interface Address {
  readonly host: string;
  readonly port: number;
}

/** A peer is one run of an agent. A restart gives a new id, so nothing that was known of the old run applies to it. */
export interface Peer extends Address {
  readonly id: string;
  /** Members that name no zone share one. */
  readonly zone?: string;
  /** It sends blocks unencrypted to an agent that asks for that. */
  readonly cleartext?: boolean;
}

export function blockAddress({ host, port }: Address): Address {
  return { host, port: port + 1 };
}

export function formatAddress({ host, port }: Address): string {
  return host.includes(':') ? `[${host}]:${port}` : `${host}:${port}`;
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

/** The agent is not at its address any more: nothing listens there, or another agent does. */
export class Refused extends Error {}
