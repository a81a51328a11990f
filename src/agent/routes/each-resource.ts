/** Goes through the resources of a fetch, a lock or a warm request, a few at a time. */
import pMap from 'p-map';
import { DcacheError } from '../../api/errors.ts';
import { encodePath } from '../../api/percent.ts';
import { redact } from '../../api/redact.ts';
import { checkName, distinct, isJarWildcard, type Resource } from '../../api/resource.ts';
import type { ResourcesRequest } from '../../api/socket-api.ts';
import { jobIdOf } from '../../fetch/job.ts';
import type { FetchContext } from '../../fetch/obtain.ts';
import { CONCURRENT_RESOURCES, CONCURRENT_WITH_SMALL_FILES, RequestLimits } from '../../fetch/request-limits.ts';
import type { ProbeOptions, Versions } from '../../fetch/versions.ts';
import type { Call } from './socket-server.ts';

/** The first failure fails the request, and the end of the request aborts the other resources. */
export async function eachResource<T>(
  request: ResourcesRequest,
  { services, pins, signal, activity }: Call,
  work: (context: FetchContext) => Promise<T>,
): Promise<T[]> {
  const { settings = {}, maxAgeMs = 0 } = request;
  const options = { settings, maxAgeMs, signal };
  const expanded = await Promise.all(request.resources.map((each) => expand(each, services.versions, options)));
  const resources = distinct(expanded.flat().map((resource) => ({ ...resource, name: checkName(resource.name) })));
  const steps = resources.map((resource) => ({ resource, step: activity.begin(redact(resource.uri)) }));
  const limits = steps.length > CONCURRENT_RESOURCES ? new RequestLimits() : undefined;
  const jobId = steps.length > 1 ? jobIdOf(resources.map(({ uri }) => uri)) : undefined;
  const run = async ({ resource, step }: (typeof steps)[number]) => {
    const permit = limits && (await limits.acquire());
    try {
      signal.throwIfAborted();
      const result = await work({ resource, services, settings, maxAgeMs, signal, pins, step, permit, jobId });
      step.enter();
      return result;
    } finally {
      permit?.release();
    }
  };
  return pMap(steps, run, { concurrency: CONCURRENT_WITH_SMALL_FILES, signal });
}

/** Among libjars, `DIR/*` means the jars in DIR, in the order of their names. A `#NAME` is a directory for them. */
async function expand(resource: Resource, versions: Versions, options: ProbeOptions): Promise<Resource[]> {
  if (!isJarWildcard(resource)) return [resource];
  const parent = resource.uri.slice(0, -1);
  if (resource.sha256)
    throw new DcacheError('USAGE', `${redact(resource.uri)} is many files, which have no one sha256`);
  const directory = await versions.current(parent, options);
  if (directory.type !== 'directory')
    throw new DcacheError('USAGE', `${redact(parent)} cannot be listed; name each jar`);
  const jars = directory.entries.filter(({ type, path }) => type !== 'directory' && /^[^/]*\.jar$/i.test(path));
  if (jars.length === 0) throw new DcacheError('NOT_FOUND', `${redact(parent)} has no jars`);
  const prefix = resource.name === '*' ? '' : `${resource.name}/`;
  return jars.map(({ path }) => ({ uri: parent + encodePath(path), name: prefix + path, kind: 'libjar' }));
}
