/** Turns the ways in which a job names its resources into one request. */
import { resolve } from 'node:path';
import { DcacheError, hasCode } from '../api/errors.ts';
import { type LockFile, lockedUri, parseLockFile } from '../api/lock-file.ts';
import { distinct, isJarWildcard, type Kind, parseResource, type Resource } from '../api/resource.ts';
import { isCallerSetting } from '../api/settings.ts';
import type { ResourcesRequest } from '../api/socket-api.ts';
import { readTextFile } from '../config/text-file.ts';

/** These variables are made absolute, since the agent has another working directory. */
const NAMES_A_PATH = /_(FILE|DIR|HOME|BUNDLE|CA_CERTS)$/;

/** Each resource is written `URI[#NAME]`. */
export interface JobResources {
  /** These are linked as they are. */
  files?: readonly string[];
  /** These are unpacked. */
  archives?: readonly string[];
  /** `run` puts these on the classpath. */
  libjars?: readonly string[];
  /** Paths of lock files, or what `lock` has returned. */
  lock?: string | LockFile | readonly (string | LockFile)[];
  /** Trusts a version that was checked this recently. */
  maxAgeMs?: number;
}

export function requestFor(job: JobResources, { mayBeEmpty = false } = {}): ResourcesRequest {
  const parse = (specs: readonly string[] = [], kind: Kind) => specs.map((spec) => parseResource(spec, kind, '.'));
  const named = [parse(job.files, 'file'), parse(job.archives, 'archive'), parse(job.libjars, 'libjar')].flat();
  const locked = [job.lock ?? []].flat().flatMap((lock) => readLock(lock).resources);
  // A lock file holds no password or query. A job supplies them by naming the resource too, and the lock still applies.
  const merged = new Set<Resource>();
  const completed = locked.map((resource) => {
    const match = named.find(
      ({ name, kind, uri }) => name === resource.name && kind === resource.kind && lockedUri(uri) === resource.uri,
    );
    if (!match) return resource;
    merged.add(match);
    return { ...resource, uri: match.uri, sha256: match.sha256 ?? resource.sha256, redacted: undefined };
  });
  const all = [...completed, ...named.filter((resource) => !merged.has(resource))];
  if (all.length === 0 && !mayBeEmpty) throw new DcacheError('USAGE', 'name at least one resource, as URI[#NAME]');
  // The names of `DIR/*` are known only once the agent has listed DIR.
  distinct(all.filter((resource) => !isJarWildcard(resource)));
  return { resources: all, settings: originSettings(), maxAgeMs: job.maxAgeMs };
}

export function readLock(lock: string | LockFile): LockFile {
  if (typeof lock !== 'string') return parseLockFile(JSON.stringify(lock), 'the given object');
  const codeFor = (cause: unknown) =>
    hasCode(cause, 'ENOENT') ? 'NOT_FOUND' : hasCode(cause, 'EACCES') ? 'FORBIDDEN' : 'USAGE';
  return parseLockFile(readTextFile(lock, codeFor), lock);
}

export function originSettings(): Record<string, string> {
  const names = Object.keys(process.env).filter((name) => isCallerSetting(name) && process.env[name]);
  const absolute = (path: string) => (path.startsWith('~') ? path : resolve(path));
  const settingOf = (name: string, value = process.env[name] ?? '') => {
    if (name !== 'HADOOP_TOKEN_FILE_LOCATION') return NAMES_A_PATH.test(name) ? absolute(value) : value;
    const paths = value.split(',').flatMap((path) => path.trim() || []);
    return paths.map(absolute).join();
  };
  return Object.fromEntries(names.sort().map((name) => [name, settingOf(name)]));
}
