/** Decides which agent gets a cache. An automatic agent gives it up to one that somebody started on purpose. */
import { once } from 'node:events';
import { request } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from 'pino';
import { DcacheError, hasCode } from '../api/errors.ts';
import { type CacheOwner, howToReset, isRunning, ownerOf, recordOwner } from '../config/cache-owner.ts';
import { socketIn } from '../config/places.ts';
import { formatSize } from '../config/units.ts';
import { connectUnix } from '../os/unix-socket.ts';
import type { Store } from '../store/store.ts';
import { type AgentConfig, DEFAULT_QUOTA_BYTES } from './agent-config.ts';

/** An agent keeps its cache locked without answering while it starts, and for up to five seconds while it stops. */
const SILENT_OWNER_TIMEOUT_MS = 15_000;
const RETRY_MS = 100;

type OpenStore = (quotaBytes: number) => Promise<Store>;

export class Ownership {
  constructor(
    private readonly config: AgentConfig,
    private readonly log: Logger,
  ) {}

  takeCache(open: OpenStore, signal: AbortSignal): Promise<Store> {
    return this.config.role === 'automatic' ? this.takeIfUnowned(open) : this.takeFromAutomatic(open, signal);
  }

  /** From now on clients look for this agent, and wait for it whenever it is down. */
  announce(): void {
    const { role, cacheDir, clientsCacheDir, socket, spareSocket } = this.config;
    if (role === 'automatic') return;
    for (const directory of new Set([cacheDir, clientsCacheDir ?? cacheDir]))
      this.record(directory, { kind: 'configured', socket: spareSocket ?? socket });
  }

  /** An automatic agent can replace one that had no settings, so clients need not wait for that one. */
  leave(): void {
    if (this.config.role === 'plain') this.record(this.config.cacheDir, { kind: 'automatic' });
  }

  private async takeIfUnowned(open: OpenStore): Promise<Store> {
    const { cacheDir } = this.config;
    const taken = (why: string) => new DcacheError('CACHE_TAKEN', `${why}, so start that one. ${howToReset(cacheDir)}`);
    const owner = ownerOf(cacheDir);
    if (owner?.kind === 'configured') throw taken(`the cache ${cacheDir} belongs to a configured agent`);
    // A command that lacks the variable, as under cron, must not undo a larger quota that others set.
    const quotaBytes = this.config.quotaBytes ?? Math.max(DEFAULT_QUOTA_BYTES, owner?.quotaBytes ?? 0);
    const usedBytes = owner ? 0 : await measure(open);
    if (usedBytes > quotaBytes) {
      const held = `the cache ${cacheDir} holds ${formatSize(usedBytes)}`;
      throw taken(`${held}, which an agent with a quota above ${formatSize(quotaBytes)} put there`);
    }
    const store = await open(quotaBytes);
    this.record(cacheDir, { kind: 'automatic', quotaBytes });
    return store;
  }

  private async takeFromAutomatic(open: OpenStore, signal: AbortSignal): Promise<Store> {
    const { cacheDir, quotaBytes = DEFAULT_QUOTA_BYTES } = this.config;
    let deadline = AbortSignal.timeout(SILENT_OWNER_TIMEOUT_MS);
    for (let hasAgreed = false; ; await sleep(RETRY_MS, undefined, { signal })) {
      try {
        return await open(quotaBytes);
      } catch (error) {
        if (!hasCode(error, 'CACHE_TAKEN')) throw error;
        const answer = await askToRetire(socketIn(cacheDir), AbortSignal.any([deadline, signal]));
        if (answer === 'agreed') {
          if (!hasAgreed) this.log.info('waiting for the automatic agent to leave the cache');
          hasAgreed = true;
          // Its clients are about to ask again, and must not start another.
          this.announce();
          // An agent of the first release finishes its transfers before it leaves.
          deadline = AbortSignal.timeout(SILENT_OWNER_TIMEOUT_MS);
          continue;
        }
        const owner = ownerOf(cacheDir);
        if (answer === 'refused' || (await isRunning(owner))) throw error;
        if (!deadline.aborted) continue;
        if (!hasAgreed && owner?.kind !== 'automatic') throw error;
        // Unlike a bad configuration, this failure may pass, so a service manager should try again.
        throw new DcacheError('TIMEOUT', `an automatic agent holds the cache ${cacheDir} and does not answer; end it`);
      }
    }
  }

  /** A full disk or a read-only home must not keep the agent from running. */
  private record(cacheDir: string, owner: CacheOwner): void {
    try {
      recordOwner(cacheDir, owner);
    } catch (err) {
      this.log.warn({ err }, `cannot record which agent owns ${cacheDir}`);
    }
  }
}

/** Opening a cache evicts what exceeds the quota, so this opens it with none. */
async function measure(open: OpenStore): Promise<number> {
  const store = await open(Infinity);
  await store.close();
  return store.totals().usedBytes;
}

async function askToRetire(socketPath: string, signal: AbortSignal): Promise<'agreed' | 'refused' | 'silent'> {
  const socket = await connectUnix(socketPath).catch(() => undefined);
  if (!socket) return 'silent';
  const outgoing = request({ method: 'POST', path: '/v1/retire', signal, createConnection: () => socket });
  try {
    const [response] = await once(outgoing.end(), 'response');
    return response.on('error', () => {}).statusCode === 200 ? 'agreed' : 'refused';
  } catch {
    return 'silent';
  } finally {
    socket.destroy();
  }
}
