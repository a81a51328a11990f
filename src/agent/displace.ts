/** An agent that a client started is a stopgap, and makes way for one that somebody starts on purpose. */
import { once } from 'node:events';
import { request } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import { hasCode } from '../model/errors.ts';
import { socketIn } from '../model/places.ts';
import { connectUnix } from '../model/unix-socket.ts';

/** The stopgap ends within a second of its last client's leaving. */
const MAKE_WAY_TIMEOUT_MS = 5000;
const RETRY_MS = 100;

export async function startDisplacing<T>(cacheDir: string, start: () => Promise<T>): Promise<T> {
  const deadline = AbortSignal.timeout(MAKE_WAY_TIMEOUT_MS);
  for (let agreed = false; ; await sleep(RETRY_MS)) {
    try {
      return await start();
    } catch (error) {
      if (!hasCode(error, 'CACHE_TAKEN') || deadline.aborted) throw error;
      agreed ||= await askToRetire(socketIn(cacheDir), deadline).catch(() => false);
      if (!agreed) throw error;
    }
  }
}

async function askToRetire(socketPath: string, signal: AbortSignal): Promise<boolean> {
  const socket = await connectUnix(socketPath);
  if (!socket) return false;
  const outgoing = request({ method: 'POST', path: '/v1/retire', signal, createConnection: () => socket });
  const [response] = await once(outgoing.end(), 'response').finally(() => socket.destroy());
  return response.on('error', () => {}).statusCode === 200;
}
