/** What fetching, locking and warming share: going through a request's resources, a few at a time. */

import { DcacheError } from '../../api/errors.ts';
import { encodePath } from '../../api/percent.ts';
import { redact } from '../../api/redact.ts';
import { checkName, distinct, isJarWildcard, type Resource } from '../../api/resource.ts';
import type { ResourcesRequest } from '../../api/socket-api.ts';
import { inTurns } from '../../async/in-turns.ts';
import type { Caller } from '../../fetch/pipeline.ts';
import { CONCURRENT_RESOURCES, CONCURRENT_WITH_SMALL_FILES, Turns } from '../../fetch/request-limits.ts';
import type { Asker, Versions } from '../../fetch/versions.ts';
import type { Call } from './socket-server.ts';

/** The first failure is the request's, and its end aborts the rest. */
export async function eachResource<T>(
  request: ResourcesRequest,
  { pins, signal, activity }: Call,
  versions: Versions,
  work: (resource: Resource, caller: Caller) => Promise<T>,
): Promise<T[]> {
  const { settings = {}, maxAgeMs = 0 } = request;
  const asker = { settings, maxAgeMs, signal };
  const expanded = await Promise.all(request.resources.map((resource) => expand(resource, versions, asker)));
  const resources = distinct(expanded.flat().map((resource) => ({ ...resource, name: checkName(resource.name) })));
  const steps = resources.map((resource) => ({ resource, step: activity.begin(redact(resource.uri)) }));
  const turns = steps.length > CONCURRENT_RESOURCES ? new Turns() : undefined;
  return inTurns(steps, CONCURRENT_WITH_SMALL_FILES, signal, async ({ resource, step }) => {
    const turn = turns && (await turns.next());
    try {
      signal.throwIfAborted();
      const result = await work(resource, { settings, maxAgeMs, signal, pins, step, turn });
      step.enter();
      return result;
    } finally {
      turn?.end();
    }
  });
}

/** Among libjars, `DIR/*` means the jars in DIR, in the order of their names. A `#NAME` is a directory for them. */
async function expand(resource: Resource, versions: Versions, asker: Asker): Promise<Resource[]> {
  if (!isJarWildcard(resource)) return [resource];
  const parent = resource.uri.slice(0, -1);
  if (resource.sha256)
    throw new DcacheError('USAGE', `${redact(resource.uri)} is many files, which have no one sha256`);
  const directory = await versions.current(parent, asker);
  if (directory.type !== 'directory')
    throw new DcacheError('USAGE', `${redact(parent)} cannot be listed; name each jar`);
  const jars = directory.entries.filter(({ type, path }) => type !== 'directory' && /^[^/]*\.jar$/i.test(path));
  if (jars.length === 0) throw new DcacheError('NOT_FOUND', `${redact(parent)} has no jars`);
  const prefix = resource.name === '*' ? '' : `${resource.name}/`;
  return jars.map(({ path }) => ({ uri: parent + encodePath(path), name: prefix + path, kind: 'libjar' }));
}
