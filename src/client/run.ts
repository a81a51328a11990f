/** Runs a command among its resources, and holds them until it exits. */
import { delimiter } from 'node:path';
import { DcacheError, messageOf } from '../model/errors.ts';
import { processStart } from '../model/process-id.ts';
import { type Ending, execute } from './command.ts';
import { type FetchOptions, prepareFetch } from './fetch.ts';
import type { Placed } from './placing.ts';
import { keepLeased } from './renewed-lease.ts';
import { withAgent } from './session.ts';

export async function run(
  [program, ...args]: readonly string[],
  options: FetchOptions,
  onReady?: () => void,
): Promise<Ending> {
  if (!program) throw new DcacheError('USAGE', 'name the command to run after "--"');
  const { directory, ask, takeLease } = prepareFetch(options, {
    pid: process.pid,
    start: processStart(process.pid) ?? '',
  });
  return withAgent(options, async ({ call, connection, signal }) => {
    const delivery = await ask(call);
    const env = environmentFor(delivery.resources, directory.path);
    const needsLease = !delivery.watchesProcess && !options.copy && options.lease === undefined;
    const stay = await directory.enter(delivery, options.copy ?? false, signal);
    let endLease: (() => Promise<unknown>) | undefined;
    try {
      await takeLease(call, delivery);
      if (needsLease) endLease = await keepLeased(delivery.resources, connection.path);
      onReady?.();
      env.DCACHE_P2P_RESOURCES = stay.resourcesFile;
      return await execute(program, args, { cwd: directory.path, env }, stay.extendTo);
    } finally {
      await endLease?.();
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
