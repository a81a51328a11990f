/** The library's functions. Plain JavaScript may pass them anything, so each checks its arguments first. */
import * as v from 'valibot';
import { checked } from '../api/checked.ts';
import type { LockFile } from '../api/lock-file.ts';
import type { ReleaseReply } from '../api/socket-api.ts';
import type { ClientOptions } from './connection/session.ts';
import { fetch as fetchUnchecked } from './fetch-and-place.ts';
import * as queries from './queries.ts';

/** No message quotes a value, which may be a URI with its password. */
const text = v.pipe(v.string('expected text'), v.excludes('\0', 'expected no NUL character'));
const texts = v.array(text, 'expected a list');
const flag = v.boolean('expected true or false');
const duration = v.pipe(v.number('expected milliseconds'), v.minValue(0, 'expected 0 or more'));
const finiteDuration = v.pipe(duration, v.finite('expected a finite number'));
const callback = v.function('expected a function');
const oneLock = v.union([text, v.looseObject({ lockVersion: v.unknown() })]);

const CLIENT = {
  socket: text,
  timeoutMs: duration,
  signal: v.instance(AbortSignal, 'expected an AbortSignal'),
  onProgress: callback,
  onNotice: callback,
};
const JOB = {
  ...CLIENT,
  files: texts,
  archives: texts,
  libjars: texts,
  lock: v.union([oneLock, v.array(oneLock)], 'expected a path, what lock() returned, or a list of those'),
  maxAgeMs: finiteDuration,
};

export const fetch: typeof fetchUnchecked = withCheckedOptions(
  { ...JOB, dir: text, lease: text, ttlMs: finiteDuration, copy: flag, retryMs: finiteDuration },
  fetchUnchecked,
);
export const lock: typeof queries.lock = withCheckedOptions(
  { ...JOB, read: flag, ttlMs: finiteDuration, minCopies: v.number('expected a number') },
  queries.lock,
);
export const warm: typeof queries.warm = withCheckedOptions({ ...JOB, nodes: texts }, queries.warm);
export const status: typeof queries.status = withCheckedOptions({ ...CLIENT, cluster: flag }, queries.status);
export const list: typeof queries.list = withCheckedOptions(CLIENT, queries.list);
/** Ends a lease, given its name; or a lock, given its file's path, its id or what `lock` returned. */
export async function release(
  what: string | { lock: string | LockFile },
  options?: ClientOptions,
): Promise<ReleaseReply> {
  if (typeof what === 'object') {
    checked(v.strictObject({ lock: oneLock }, 'expected a name or { lock }'), what, 'release');
    return withCheckedOptions(CLIENT, () => queries.releaseLock(what.lock, options))(options);
  }
  checked(text, what, 'lease name');
  return withCheckedOptions(CLIENT, () => queries.release(what, options))(options);
}

/** Unknown options are refused, since a misspelt `lock` or `lease` would otherwise be silently ignored. */
function withCheckedOptions<Options, Reply>(fields: v.ObjectEntries, call: (options: Options) => Promise<Reply>) {
  const schema = v.partial(v.strictObject(fields, 'expected an object'));
  return async (options = {} as Options): Promise<Reply> => {
    checked(schema, options, 'options');
    return call(options);
  };
}
