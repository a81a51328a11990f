/** One fetch request: all of its resources or none, each leased before the reply. */
import { setMaxListeners } from 'node:events';
import { stat } from 'node:fs/promises';
import { isAbsolute, join } from 'node:path';
import pLimit from 'p-limit';
import * as v from 'valibot';
import type { FetchReply, FetchRequest } from '../model/api.ts';
import { DcacheError, hasCode } from '../model/errors.ts';
import { redact } from '../model/redact.ts';
import { checkName, distinct } from '../model/resource.ts';
import { unlessAborted } from '../model/waiting.ts';
import type { Store } from '../store/store.ts';
import type { Pipeline } from './pipeline.ts';
import type { Call } from './socket-server.ts';

/** Enough to hide the round trips of small files; each may hold 6 MiB of blocks. */
const CONCURRENT_RESOURCES = 16;

export const fetchRequestSchema: v.GenericSchema<unknown, FetchRequest> = v.strictObject({
  resources: v.array(v.strictObject({ uri: v.string(), name: v.string() })),
  dir: v.optional(v.pipe(v.string(), v.check(isAbsolute, 'expected an absolute path'))),
  dirId: v.optional(v.string()),
});

export async function fetchAll(
  request: FetchRequest,
  call: Call,
  pipeline: Pipeline,
  store: Store,
): Promise<FetchReply> {
  const { dir, dirId } = request;
  const resources = distinct(request.resources.map((resource) => ({ ...resource, name: checkName(resource.name) })));
  if (dir !== undefined) await unlessAborted(requireVisible(dir, dirId), call.signal);

  const { hold, signal } = call;
  setMaxListeners(0, signal);
  const limit = pLimit(CONCURRENT_RESOURCES);
  const fetched = await Promise.all(
    resources.map(async (resource) => {
      const step = call.activity.begin(redact(resource.uri));
      const result = await limit(() =>
        signal.aborted ? Promise.reject(signal.reason) : pipeline.fetch(resource, { hold, step, signal }),
      );
      step.waitingFor = undefined;
      return result;
    }),
  );
  for (const resource of dir === undefined ? [] : fetched) {
    resource.link = join(dir as string, resource.name);
    store.leases.addLink(resource.link, resource.path, resource.cid, hold);
  }
  return { resources: fetched, cacheDir: store.layout.cacheDir };
}

/** A link that the agent cannot see would look removed, and its entry would be evicted from under the task. */
async function requireVisible(dir: string, dirId: string | undefined): Promise<void> {
  try {
    const { dev, ino } = await stat(dir, { bigint: true });
    if (dirId === undefined || dirId === `${dev}:${ino}`) return;
  } catch (error) {
    // A directory that the agent may not enter keeps its entries, since only "no such file" releases one.
    if (!hasCode(error, 'ENOENT', 'ENOTDIR')) return;
  }
  throw new DcacheError(
    'USAGE',
    `the agent cannot see ${dir}, so links there would not keep their files in the cache. ` +
      'From a container, add --lease NAME or --copy.',
  );
}
