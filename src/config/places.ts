/** The paths of this program, and the default paths of its socket, cache and configuration. */
import { homedir } from 'node:os';
import { join, resolve } from 'node:path';

const NAME = 'dcache-p2p';

export const SYSTEM_CONFIG = `/etc/${NAME}/config.toml`;
export const SYSTEM_RUNTIME_DIR = `/run/${NAME}`;

/** The command line that starts another copy of this program. The code runs from a bundle in dist/. */
export function ownCommand(): [node: string, script: string] {
  return [process.execPath, join(import.meta.dirname, '../bin/dcache-p2p.cjs')];
}

export function defaultCacheDir(env: NodeJS.ProcessEnv): string {
  return env.CACHE_DIRECTORY || userCacheDir(env);
}

export function userCacheDir(env: NodeJS.ProcessEnv): string {
  return join(env.XDG_CACHE_HOME || join(env.HOME || homedir(), '.cache'), NAME);
}

export function userConfig(env: NodeJS.ProcessEnv): string {
  return join(env.XDG_CONFIG_HOME || join(env.HOME || homedir(), '.config'), NAME, 'config.toml');
}

/** Batch jobs and cron often have no runtime directory, so the socket then goes in the cache. */
export function defaultSocket(env: NodeJS.ProcessEnv, cacheDir: string): string {
  return env.RUNTIME_DIRECTORY ? socketIn(env.RUNTIME_DIRECTORY) : (loginSocket(env) ?? socketIn(cacheDir));
}

export function loginSocket(env: NodeJS.ProcessEnv): string | undefined {
  return env.XDG_RUNTIME_DIR ? socketIn(resolve(env.XDG_RUNTIME_DIR, NAME)) : undefined;
}

export function socketIn(directory: string): string {
  return join(directory, 'agent.sock');
}
