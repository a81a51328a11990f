/**
 * Records which kind of agent owns a cache. Clients must not start an automatic agent on a configured agent's cache,
 * since it would not know that agent's quota, key or group.
 */
import { existsSync, mkdirSync, opendirSync, readFileSync, renameSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { shellQuoted } from '../api/printable.ts';
import { ignoreErrors } from '../os/ignore-errors.ts';
import { isListening } from '../os/unix-socket.ts';

export type CacheOwner =
  /** The socket is unknown if the first release left the cache. */
  | { kind: 'configured'; socket?: string }
  /** The quota is that of the last automatic agent. */
  | { kind: 'automatic'; quotaBytes?: number };

/** A new cache has no owner, nor has one of the first release that shows no sign of a configured agent. */
export function ownerOf(cacheDir: string): CacheOwner | undefined {
  return recordedOwnerOf(cacheDir) ?? (wasLeftByConfiguredAgent(cacheDir) ? { kind: 'configured' } : undefined);
}

export function recordOwner(cacheDir: string, owner: CacheOwner): void {
  const text = JSON.stringify(owner);
  if (text === JSON.stringify(recordedOwnerOf(cacheDir))) return;
  const path = recordPathOf(cacheDir);
  const temp = `${path}.${process.pid}`;
  mkdirSync(dirname(path), { recursive: true, mode: 0o700 });
  writeFileSync(temp, text, { mode: 0o600, flush: true });
  renameSync(temp, path);
}

export async function isRunning(owner: CacheOwner | undefined): Promise<boolean> {
  return owner?.kind === 'configured' && owner.socket !== undefined && isListening(owner.socket).catch(() => false);
}

export function howToReset(cacheDir: string): string {
  const word = /^[\w/.-]+$/.test(cacheDir) ? cacheDir : shellQuoted(cacheDir);
  const command = `dcache-p2p agent --reset --cache-dir ${word}`;
  return `If you have given it up, "${command}" lets commands start a single-node agent there, which evicts what exceeds its own quota`;
}

/** A record that is damaged, or is another user's, counts as none. */
function recordedOwnerOf(cacheDir: string): CacheOwner | undefined {
  const { kind, socket, quotaBytes } =
    ignoreErrors(() => JSON.parse(readFileSync(recordPathOf(cacheDir), 'utf8'))) ?? {};
  if (kind === 'configured' && typeof socket === 'string') return { kind, socket };
  return kind === 'automatic' ? { kind, quotaBytes: Number(quotaBytes) || undefined } : undefined;
}

/** Only a cluster's agent remembers members, only a shared one has an access policy, and an automatic one has a log. */
function wasLeftByConfiguredAgent(cacheDir: string): boolean {
  const has = (name: string) => existsSync(join(cacheDir, name));
  if (has('v1/members') || has('v1/audience.json')) return true;
  return !has('agent.log') && has('v1/files') && !isEmpty(join(cacheDir, 'v1/files'));
}

/** Reads one name, since there may be 100,000. */
function isEmpty(path: string): boolean {
  const directory = opendirSync(path);
  try {
    return directory.readSync() === null;
  } finally {
    directory.closeSync();
  }
}

function recordPathOf(cacheDir: string): string {
  return join(cacheDir, 'v1/owner.json');
}
