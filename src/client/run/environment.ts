/** The environment of a run's command: what the caller gave, and the few variables that `run` sets. */
import { readFileSync, realpathSync } from 'node:fs';
import { delimiter } from 'node:path';
import { DcacheError } from '../../api/errors.ts';
import { ignoreErrors } from '../../os/ignore-errors.ts';
import type { Placed } from '../task-directory/placing.ts';

/** Names and values need not be UTF-8, so each character in them stands for one byte. */
export type Environment = ReadonlyMap<string, string>;

export function bytesOf(text: string): string {
  return Buffer.from(text).toString('latin1');
}

export function textOf(bytes: string): string {
  return Buffer.from(bytes, 'latin1').toString();
}

/** The environment that the process was started with, before a shell or Node changed it. */
export function environmentOf(pid: number | 'self'): Environment {
  const environment = new Map<string, string>();
  for (const entry of readFileSync(`/proc/${pid}/environ`, 'latin1').split('\0')) {
    const name = entry.slice(0, Math.max(0, entry.indexOf('=')));
    if (name !== '' && !environment.has(name)) environment.set(name, entry.slice(name.length + 1));
  }
  return environment;
}

export function environmentFor(
  inherited: Environment,
  dir: string,
  resources: readonly Placed[],
  resourcesFile: string,
): Environment {
  // A colon would cut a search path in two. The command starts in the directory, so "." names it as well.
  const base = dir.includes(delimiter) ? '.' : bytesOf(dir);
  const jars = resources.filter(({ kind }) => kind === 'libjar').map(({ name }) => name);
  const unusable = jars.find((name) => name.includes(delimiter));
  if (unusable)
    throw new DcacheError('USAGE', `"${unusable}" cannot be on a classpath, for its colon; give it a #NAME`);

  const environment = new Map(inherited);
  const setList = (name: string, ...items: (string | undefined)[]) =>
    environment.set(name, items.filter(Boolean).join(delimiter));
  setList('PATH', base, inherited.get('PATH') ?? '/usr/bin:/bin');
  setList('PYTHONPATH', base, inherited.get('PYTHONPATH'));
  if (jars.length > 0)
    setList('CLASSPATH', inherited.get('CLASSPATH') || '.', ...jars.map((name) => `${base}/${bytesOf(name)}`));
  if (ignoreErrors(() => realpathSync.native('.')) !== dir) environment.set('PWD', bytesOf(dir));
  return environment.set('DCACHE_P2P_RESOURCES', bytesOf(resourcesFile));
}
