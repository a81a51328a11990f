/** Runs a command among its resources, and holds them until it exits. */
import { spawn } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { delimiter } from 'node:path';
import { DcacheError, hasCode, messageOf } from '../model/errors.ts';
import { processStart } from '../model/process-id.ts';
import { type FetchOptions, prepareFetch } from './fetch.ts';
import type { Placed } from './placing.ts';
import { withAgent } from './session.ts';

const FORWARDED = ['SIGTERM', 'SIGHUP', 'SIGINT', 'SIGQUIT', 'SIGUSR1', 'SIGUSR2', 'SIGALRM'] as const;
/** A terminal sends these to the command itself, and a second one would look like an impatient user. */
const FROM_TERMINAL: readonly string[] = ['SIGINT', 'SIGQUIT'];

export type Ending = { status: number; problem?: string } | { signal: NodeJS.Signals };

export async function run(
  [program, ...args]: readonly string[],
  options: FetchOptions,
  onReady?: () => void,
): Promise<Ending> {
  if (!program) throw new DcacheError('USAGE', 'name the command to run after "--"');
  const { directory, ask } = prepareFetch(options, { pid: process.pid, start: processStart(process.pid) ?? '' });
  return withAgent(options, async (call) => {
    const { resources, cacheDir } = await ask(call);
    const env = environmentFor(resources, directory.path);
    const stay = await directory.enter(resources, cacheDir, options.copy);
    try {
      onReady?.();
      return await execute(program, args, directory.path, { ...env, DCACHE_P2P_RESOURCES: stay.resourcesFile });
    } finally {
      try {
        stay.leave();
      } catch (error) {
        // The exit status is the command's, whatever it has done to its directory.
        options.onNotice?.(`cannot remove the links in ${directory.path}: ${messageOf(error)}`);
      }
    }
  });
}

function environmentFor(resources: readonly Placed[], dir: string): NodeJS.ProcessEnv {
  const { PATH = '/usr/bin:/bin', PYTHONPATH, CLASSPATH } = process.env;
  // A colon would cut a search path in two. The command starts in the directory, so "." names it as well.
  const base = dir.includes(delimiter) ? '.' : dir;
  const jars = resources.filter(({ kind }) => kind === 'libjar').map(({ name }) => name);
  const unusable = jars.find((name) => name.includes(delimiter));
  if (unusable)
    throw new DcacheError('USAGE', `"${unusable}" cannot be on a classpath, for its colon; give it a #NAME`);
  const list = (...items: (string | undefined)[]) => items.filter(Boolean).join(delimiter);
  return {
    ...process.env,
    PWD: dir,
    PATH: list(base, PATH),
    PYTHONPATH: list(base, PYTHONPATH),
    CLASSPATH: jars.length === 0 ? CLASSPATH : list(CLASSPATH || '.', ...jars.map((name) => `${base}/${name}`)),
  };
}

function execute(program: string, args: readonly string[], cwd: string, env: NodeJS.ProcessEnv): Promise<Ending> {
  const forward = (signal: NodeJS.Signals) => {
    if (!(FROM_TERMINAL.includes(signal) && isInForeground())) child.kill(signal);
  };
  for (const signal of FORWARDED) process.on(signal, forward);
  let child: ReturnType<typeof spawn>;
  return new Promise<Ending>((resolve, reject) => {
    child = spawn(program, args, { cwd, env, stdio: 'inherit' });
    child
      .once('error', reject)
      .once('exit', (status, signal) => resolve(signal ? { signal } : { status: status ?? 0 }));
  })
    .catch((error) =>
      hasCode(error, 'ENOENT')
        ? { status: 127, problem: `${program}: command not found` }
        : { status: 126, problem: `${program}: cannot be run (${messageOf(error)})` },
    )
    .finally(() => {
      for (const signal of FORWARDED) process.off(signal, forward);
    });
}

function isInForeground(): boolean {
  const [, , group, , , foregroundGroup] = readFileSync('/proc/self/stat', 'utf8').replace(/.*\) /s, '').split(' ');
  return group === foregroundGroup;
}
