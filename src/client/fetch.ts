/** Has the agent make resources local, and links them into a directory. */
import { mkdirSync, realpathSync, statSync } from 'node:fs';
import { join, resolve } from 'node:path';
import type { Fetched, FetchReply, FetchRequest } from '../model/api.ts';
import { classify, DcacheError, hasCode } from '../model/errors.ts';
import { distinct, parseResource } from '../model/resource.ts';
import { makeLinks, refuseTaken } from './links.ts';
import { type ClientOptions, withAgent } from './session.ts';

export interface FetchOptions extends ClientOptions {
  /** Where the links go. It is made if it is missing. */
  dir?: string;
}

export type Linked = Fetched & { link: string };

export async function fetch(specs: readonly string[], options: FetchOptions = {}): Promise<{ resources: Linked[] }> {
  const resources = distinct(specs.map((spec) => parseResource(spec, process.cwd())));
  if (resources.length === 0) throw new DcacheError('USAGE', 'name at least one resource to fetch');
  const { dir, dirId } = prepareDirectory(resolve(options.dir ?? '.'));
  refuseTaken(resources.map(({ name }) => join(dir, name)));

  return withAgent(options, async (call) => {
    const reply = await call<FetchReply>('/v1/fetch', { resources, dir, dirId } satisfies FetchRequest);
    const linked = reply.resources as Linked[];
    makeLinks(linked, reply.cacheDir);
    return { resources: linked };
  });
}

function prepareDirectory(path: string): { dir: string; dirId: string } {
  try {
    mkdirSync(path, { recursive: true });
    const { dev, ino } = statSync(path, { bigint: true });
    return { dir: realpathSync.native(path), dirId: `${dev}:${ino}` };
  } catch (error) {
    if (hasCode(error, 'EEXIST', 'ENOTDIR')) throw new DcacheError('NAME_TAKEN', `${path} is not a directory`);
    throw classify(error, `cannot make the directory ${path}`);
  }
}
