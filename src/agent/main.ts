/** The agent as a process: it runs until it is signalled or, if so asked, idle. */
import './polyfill.ts';
import { execFile } from 'node:child_process';
import { setTimeout as sleep } from 'node:timers/promises';
import { destination, pino, stdTimeFunctions } from 'pino';
import { DcacheError, messageOf } from '../model/errors.ts';
import { startAgent } from './agent.ts';
import { type AgentOptions, loadConfig } from './config.ts';
import { startDisplacing } from './displace.ts';

/** Everything on disk is safe against a kill, so a stop that drags on is simply cut short. */
const STOP_TIMEOUT_MS = 5000;
const CHECK_MS = 500;

/** `readOptions` is called again on SIGHUP. */
export async function runAgent(readOptions: () => Promise<AgentOptions>): Promise<void> {
  // Who may read the cache is decided at its top directory, and must not depend on who started the agent.
  process.umask(0o022);
  // The SDK is pinned to a release that supports Node 20, and its warning is not JSON.
  process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED = 'true';
  const log = pino(
    { timestamp: stdTimeFunctions.isoTime, formatters: { level: (level) => ({ level }) }, base: undefined },
    // A log that cannot be written, as on a full disk, must not take the agent with it.
    destination({ fd: 2, sync: true }).on('error', () => {}),
  );
  const { promise: stopped, resolve: stop } = Promise.withResolvers<string>();
  process.once('SIGTERM', stop).once('SIGINT', stop);

  const load = async () => loadConfig(await readOptions(), process.env);
  const config = await load();
  const start = () => startAgent(config, process.env, log);
  const starting = config.idleExitMs === undefined ? startDisplacing(config.cacheDir, start) : start();
  process.on('SIGHUP', async () => {
    try {
      const seeds = (await load()).network?.seeds ?? [];
      (await starting).replaceSeeds(seeds);
      log.info({ seedCount: seeds.length }, 'reloaded the peers');
    } catch (error) {
      log.error(`keeping the peers as they were: ${messageOf(error)}`);
    }
  });
  const agent = await starting;
  const cacheLost = 'its cache was deleted';
  setInterval(() => {
    if (agent.hasLostItsCache()) stop(cacheLost);
    if (agent.hasIdledEnough()) stop('idle');
  }, CHECK_MS);
  // Whoever started this process over an IPC channel is waiting to hear.
  process.send?.({ ready: true }, () => {});
  // Node has no Unix datagram sockets.
  if (process.env.NOTIFY_SOCKET)
    execFile('systemd-notify', ['--ready'], (err) => err && log.error({ err }, 'cannot notify systemd'));

  const reason = await stopped;
  log.info({ reason }, 'stopping');
  const closed = agent.close().catch((err) => log.error({ err }, 'cannot stop cleanly'));
  await Promise.race([closed, sleep(STOP_TIMEOUT_MS)]);
  // A failure, so that a service manager starts it afresh.
  if (reason === cacheLost)
    throw new DcacheError('DISK', `the cache ${config.cacheDir} was deleted while the agent ran`);
}
