/** The agent as a process: it runs until it is signalled or, if so asked, idle. */
import '../async/polyfill.ts';
import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { DcacheError, messageOf } from '../api/errors.ts';
import { type AgentOptions, loadConfig } from './agent-config.ts';
import { openLog } from './observe/log.ts';
import { startAgent } from './wiring.ts';

/** Everything on disk is safe against a kill, so a stop that drags on after the drain is simply cut short. */
const STOP_TIMEOUT_MS = 5000;
const REPEATED_SIGNAL_MS = 1000;
/** Says that the agent will be back with its cache, so that no other node need take its copies. */
const RESTART_SIGNAL = 'SIGUSR2';
/** An agent that stays should seldom wake. */
const CHECK_MS = { exiting: 500, staying: 2000 };

/** `readOptions` is called again on SIGHUP. */
export async function runAgent(readOptions: () => Promise<AgentOptions>): Promise<void> {
  // Who may read the cache is decided at its top directory, and must not depend on who started the agent.
  process.umask(0o022);
  // The SDK is pinned to a release that supports Node 20, and its warning is not JSON.
  process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED = 'true';
  const log = openLog();
  // After an exception that nothing has caught, the agent's state is unknown. A service manager starts it afresh.
  process.on('uncaughtException', (err) => {
    log.fatal({ err }, 'the agent has a bug, and is ending');
    process.exit(new DcacheError('BUG', '').exitStatus);
  });
  process.on('unhandledRejection', (err) => log.error({ err }, 'work that nothing was waiting for has failed'));
  const ending = new AbortController();
  const stopped = once(ending.signal, 'abort');
  const stop = (reason: string) => ending.abort(reason);
  const draining = new AbortController();
  let signalledAtMs = Infinity;
  const onSignal = (signal: NodeJS.Signals) => {
    // One Ctrl-C arrives twice if a parent process forwards signals, so only a later signal cuts the drain short.
    if (signal === RESTART_SIGNAL || performance.now() - signalledAtMs > REPEATED_SIGNAL_MS) draining.abort();
    signalledAtMs = Math.min(signalledAtMs, performance.now());
    stop(signal);
  };
  process.on('SIGTERM', onSignal).on('SIGINT', onSignal).on(RESTART_SIGNAL, onSignal);

  const load = async () => loadConfig(await readOptions(), process.env);
  const config = await load();
  const starting = startAgent(config, process.env, log, ending);
  process.on('SIGHUP', async () => {
    try {
      const seeds = (await load()).network?.seeds ?? [];
      (await starting).replaceSeeds(seeds);
      log.info({ seedCount: seeds.length }, 'reloaded the peers');
    } catch (error) {
      log.error(`keeping the peers as they were: ${messageOf(error)}`);
    }
  });
  const agent = await starting.catch((error) => {
    if (!ending.signal.aborted) throw error;
  });
  if (!agent) return;
  const cacheLost = 'its cache was deleted';
  const checkAgent = () => {
    if (agent.hasLostItsCache()) stop(cacheLost);
    if (agent.hasIdledEnough()) stop('idle');
  };
  setInterval(checkAgent, config.idleExitMs === undefined ? CHECK_MS.staying : CHECK_MS.exiting);
  // Whoever started this process over an IPC channel is waiting to hear.
  process.send?.({ ready: true }, () => {});
  // Node has no Unix datagram sockets.
  if (process.env.NOTIFY_SOCKET)
    execFile('systemd-notify', ['--ready'], (err) => err && log.error({ err }, 'cannot notify systemd'));

  await stopped;
  const { reason } = ending.signal;
  log.info({ reason }, 'stopping');
  const drains = config.network && reason !== cacheLost && !draining.signal.aborted;
  const closed = agent
    .close(drains ? draining.signal : undefined)
    .catch((err) => log.error({ err }, 'cannot stop cleanly'));
  const drainMs = drains ? config.drainTimeoutMs : 0;
  const timeIsUp = async () => {
    await sleep(drainMs, undefined, { signal: draining.signal }).catch(() => {});
    draining.abort();
    await sleep(STOP_TIMEOUT_MS);
  };
  await Promise.race([closed, timeIsUp()]);
  // The agent exits with a failure, so that a service manager restarts it.
  if (reason === cacheLost)
    throw new DcacheError('DISK', `the cache ${config.cacheDir} was deleted while the agent ran`);
}
