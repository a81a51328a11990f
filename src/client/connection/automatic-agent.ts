/** Starts a single-node agent for a user who has none. */
import { spawn } from 'node:child_process';
import { closeSync, mkdirSync, openSync } from 'node:fs';
import { join } from 'node:path';
import { DcacheError, errorFrom, messageOf } from '../../api/errors.ts';
import { isCallerSetting } from '../../api/settings.ts';
import type { Failure } from '../../api/socket-api.ts';
import { deadline } from '../../async/waiting.ts';
import { ownCommand, socketIn } from '../../config/places.ts';

const IDLE_EXIT = '5m';
/** These would make the agent a member of a cluster, or part of the caller's systemd service. */
const NOT_INHERITED =
  /^(DCACHE_P2P_(KEY_FILE|PEERS|PEERS_FILE|SHARE_GROUP|ALLOW|METRICS_LISTEN)|NOTIFY_SOCKET|CREDENTIALS_DIRECTORY)$/;
/** The modules and the debugger that the calling program asks for in NODE_OPTIONS. The agent must not load them. */
const CALLERS_HOOKS = /(^|\s)((-r|--require|--import|--(experimental-)?loader)(=|\s+)("[^"]*"|\S)+|--inspect\S*)/g;
const START_TIMEOUT_MS = 30_000;

/** Resolves once the agent is ready, or with the reason why it would not start. */
export async function startAutomaticAgent(cacheDir: string, signal?: AbortSignal): Promise<DcacheError | undefined> {
  const logPath = join(cacheDir, 'agent.log');
  let log: number;
  try {
    mkdirSync(cacheDir, { recursive: true, mode: 0o700 });
    log = openSync(logPath, 'a', 0o600);
  } catch (cause) {
    const remedy = 'set DCACHE_P2P_CACHE_DIR to a directory on a local disk';
    return new DcacheError('CONFIG', `cannot use ${cacheDir} as the cache (${messageOf(cause)}); ${remedy}`, { cause });
  }
  const [node, script] = ownCommand();
  const env = Object.fromEntries(
    Object.entries(process.env).filter(([name]) => !NOT_INHERITED.test(name) && !isCallerSetting(name)),
  );
  // Its socket is in its cache, so that logins with and without a runtime directory find the same agent.
  const args = ['agent', '--automatic', '--cache-dir', cacheDir, '--socket', socketIn(cacheDir)];
  const agent = spawn(node, [script, ...args], {
    env: { DCACHE_P2P_EXIT_WHEN_IDLE: IDLE_EXIT, ...env, NODE_OPTIONS: env.NODE_OPTIONS?.replace(CALLERS_HOOKS, '') },
    cwd: '/',
    detached: true,
    stdio: ['ignore', 'ignore', log, 'ipc'],
  });
  closeSync(log);

  const failed = () => new DcacheError('NO_AGENT', `the agent did not start; see ${logPath}`);
  const outcome = new Promise<DcacheError | undefined>((resolve) => {
    for (const end of ['error', 'close']) agent.once(end, () => resolve(failed()));
    agent.once('message', ({ error }: Partial<Failure>) => resolve(error && errorFrom(error)));
  });
  try {
    return await deadline(outcome, START_TIMEOUT_MS, failed, signal);
  } finally {
    if (agent.connected) agent.disconnect();
    agent.unref();
  }
}
