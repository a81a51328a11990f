/**
 * Whose a cache is between one agent's run and the next. Clients start an automatic agent where there is none, and that
 * one knows neither the quota, the key nor the group of an agent that somebody has configured.
 */
import { existsSync, mkdirSync, opendirSync, readFileSync, renameSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { isListening } from '../os/unix-socket.ts';

export type CacheOwner =
  /** The socket is unknown if the first release left the cache. */
  | { kind: 'configured'; socket?: string }
  /** The quota is that of the last automatic agent. */
  | { kind: 'automatic'; quotaBytes?: number };

/** Undefined for a new cache, and for one of the first release that shows no sign of a configured agent. */
export function ownerOf(cacheDir: string): CacheOwner | undefined {
  return recordedOwnerOf(cacheDir) ?? (wasLeftByConfiguredAgent(cacheDir) ? { kind: 'configured' } : undefined);
}

export function recordOwner(cacheDir: string, owner: CacheOwner): void {
  const text = JSON.stringify(owner);
  if (text === JSON.stringify(recordedOwnerOf(cacheDir))) return;
  const path = recordPathOf(cacheDir);
  const draft = `${path}.${process.pid}`;
  mkdirSync(dirname(path), { recursive: true, mode: 0o700 });
  writeFileSync(draft, text, { mode: 0o600, flush: true });
  renameSync(draft, path);
}

/** Whether the owner is a configured agent that answers at its socket. */
export async function isRunning(owner: CacheOwner | undefined): Promise<boolean> {
  return owner?.kind === 'configured' && owner.socket !== undefined && isListening(owner.socket).catch(() => false);
}

export function howToReset(cacheDir: string): string {
  const word = /^[\w/.-]+$/.test(cacheDir) ? cacheDir : `'${cacheDir.replaceAll("'", "'\\''")}'`;
  const command = `dcache-p2p agent --reset --cache-dir ${word}`;
  return `If you have given it up, "${command}" lets commands start a single-node agent there, which evicts what exceeds its own quota`;
}

/** A record that is damaged, or is another user's, counts as none. */
function recordedOwnerOf(cacheDir: string): CacheOwner | undefined {
  try {
    const { kind, socket, quotaBytes } = JSON.parse(readFileSync(recordPathOf(cacheDir), 'utf8'));
    if (kind === 'configured' && typeof socket === 'string') return { kind, socket };
    return kind === 'automatic' ? { kind, quotaBytes: Number(quotaBytes) || undefined } : undefined;
  } catch {
    return undefined;
  }
}

/** Only a cluster's agent remembers members, only a shared one has an audience, and every automatic one has a log. */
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
