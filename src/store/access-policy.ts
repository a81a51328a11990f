/** Who may read a cache: its owner alone, or one Unix group as well. */

import { existsSync, type Stats } from 'node:fs';
import { chmod, chown, readdir, readFile, rm, stat, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import * as v from 'valibot';
import { DcacheError } from '../api/errors.ts';
import type { CacheLayout } from './cache-layout.ts';

const policySchema = v.pipe(v.string(), v.parseJson(), v.object({ gid: v.number(), prefixes: v.array(v.string()) }));

/** A group, and the prefixes that everything in the cache came from. */
export interface AccessPolicy {
  readonly gid: number;
  readonly prefixes: readonly string[];
}

/** Sets the mode of the cache's top directory. A group is let in only if nothing was cached under a stricter policy. */
export async function applyAccessPolicy(layout: CacheLayout, policy: AccessPolicy | undefined): Promise<void> {
  const path = join(layout.root, 'audience.json');
  if (!policy) {
    await chmod(layout.root, 0o700);
    await rm(path, { force: true });
    return;
  }
  const recorded = v.safeParse(policySchema, existsSync(path) && (await readFile(path, 'utf8')));
  const earlier = recorded.success ? recorded.output : undefined;
  const covers = (old: string) => policy.prefixes.some((prefix) => old.startsWith(prefix));
  const isCovered = earlier?.gid === policy.gid && earlier.prefixes.every(covers);
  if (!isCovered && (await readdir(layout.area('files'))).length > 0) {
    const problem = `${layout.cacheDir} holds files that were cached privately, or for another group or --allow list`;
    throw new DcacheError('CONFIG', `${problem}. Purge it under its old settings, or use another --cache-dir.`);
  }
  // On a full disk, writing the same again would leave the file empty.
  if (!isDeepStrictEqual(earlier, policy)) await writeFile(path, JSON.stringify(policy), { mode: 0o600, flush: true });
  await chown(layout.root, -1, policy.gid);
  await chmod(layout.root, 0o750);
  await letGroupPass(layout.cacheDir, policy.gid);
}

export function canPass({ mode, gid }: Stats, group: number): boolean {
  return (mode & (gid === group ? 0o010 : 0o001)) !== 0;
}

/** Lets the group enter a directory, provided that it holds only the agent's own files. */
export async function letGroupPass(directory: string, gid: number, socketName = ''): Promise<void> {
  const stats = await stat(directory);
  if (canPass(stats, gid)) return;
  const isOwn = (name: string) => name === socketName || /^(v\d+|agent\..*|.*\.sock)$/.test(name);
  if (!(await readdir(directory)).every(isOwn)) {
    const problem = `the group cannot enter ${directory}, which holds other files too`;
    throw new DcacheError('CONFIG', `${problem}. Let it, or give the agent a directory of its own.`);
  }
  await chown(directory, -1, gid);
  await chmod(directory, (stats.mode & 0o7707) | 0o010);
}
