/** The agent as a process: it runs until it is signalled or, if so asked, idle. */
import './polyfill.ts';
import { setTimeout as sleep } from 'node:timers/promises';
import { destination, pino, stdTimeFunctions } from 'pino';
import { DcacheError } from '../model/errors.ts';
import { startAgent } from './agent.ts';
import { type AgentOptions, loadConfig } from './config.ts';

/** Everything on disk is safe against a kill, so a stop that drags on is simply cut short. */
const STOP_TIMEOUT_MS = 5000;
const CHECK_MS = 500;

export async function runAgent(options: AgentOptions): Promise<void> {
  process.umask(0o077);
  // The SDK is pinned to a release that supports Node 20, and its warning is not JSON.
  process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED = 'true';
  const log = pino(
    { timestamp: stdTimeFunctions.isoTime, formatters: { level: (level) => ({ level }) }, base: undefined },
    // A log that cannot be written, as on a full disk, must not take the agent with it.
    destination({ fd: 2, sync: true }).on('error', () => {}),
  );
  const { promise: stopped, resolve: stop } = Promise.withResolvers<string>();
  process.once('SIGTERM', stop).once('SIGINT', stop);

  const config = loadConfig(options, process.env);
  const agent = await startAgent(config, process.env, log);
  const { idleExitMs } = config;
  if (idleExitMs !== undefined) setInterval(() => agent.idleMs() >= idleExitMs && stop('idle'), CHECK_MS);
  const cacheLost = 'its cache was deleted';
  setInterval(() => agent.hasLostItsCache() && stop(cacheLost), CHECK_MS);
  // Whoever started this process over an IPC channel is waiting to hear.
  process.send?.({ ready: true }, () => {});

  const reason = await stopped;
  log.info({ reason }, 'stopping');
  const closed = agent.close().catch((err) => log.error({ err }, 'cannot stop cleanly'));
  await Promise.race([closed, sleep(STOP_TIMEOUT_MS)]);
  // A failure, so that a service manager starts it afresh.
  if (reason === cacheLost)
    throw new DcacheError('DISK', `the cache ${config.cacheDir} was deleted while the agent ran`);
}
