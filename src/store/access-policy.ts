/** Who may read a cache: its owner alone, or one Unix group as well. */
import type { Stats } from 'node:fs';
import { chmod, chown, readdir, readFile, rm, stat, writeFile } from 'node:fs/promises';
import { isDeepStrictEqual } from 'node:util';
import * as v from 'valibot';
import { DcacheError, hasCode } from '../api/errors.ts';
import type { CacheLayout } from './cache-layout.ts';

const audienceSchema = v.object({ gid: v.number(), prefixes: v.array(v.string()) });

/** A group, and the prefixes that everything in the cache came from. */
export interface AccessPolicy {
  readonly gid: number;
  readonly prefixes: readonly string[];
}

/** One directory is the gate to all the rest. It opens only if nothing behind it was cached under stricter terms. */
export async function admit(layout: CacheLayout, audience: AccessPolicy | undefined): Promise<void> {
  if (!audience) {
    await chmod(layout.root, 0o700);
    await rm(layout.audience, { force: true });
    return;
  }
  const earlier = await readAudience(layout.audience);
  const covers = (old: string) => audience.prefixes.some((prefix) => old.startsWith(prefix));
  const isCovered = earlier?.gid === audience.gid && earlier.prefixes.every(covers);
  if (!isCovered && (await readdir(layout.area('files'))).length > 0) {
    const problem = `${layout.cacheDir} holds files that were cached privately, or for another group or --allow list`;
    throw new DcacheError('CONFIG', `${problem}. Purge it under its old settings, or use another --cache-dir.`);
  }
  // On a full disk, writing the same again would leave the file empty.
  if (!isDeepStrictEqual(earlier, audience))
    await writeFile(layout.audience, JSON.stringify(audience), { mode: 0o600, flush: true });
  await chown(layout.root, -1, audience.gid);
  await chmod(layout.root, 0o750);
  await letGroupPass(layout.cacheDir, audience.gid);
}

export function canPass({ mode, gid }: Stats, group: number): boolean {
  return (mode & (gid === group ? 0o010 : 0o001)) !== 0;
}

/** Changes only a directory that is the agent's own, which it shows by holding nothing else. */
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

async function readAudience(path: string): Promise<AccessPolicy | undefined> {
  try {
    const parsed = v.safeParse(v.pipe(v.string(), v.parseJson(), audienceSchema), await readFile(path, 'utf8'));
    return parsed.success ? parsed.output : undefined;
  } catch (error) {
    if (hasCode(error, 'ENOENT')) return undefined;
    throw error;
  }
}
