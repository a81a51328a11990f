/** Defines a resource, parses its written form `URI[#NAME]`, and checks its name. */
import { existsSync, realpathSync } from 'node:fs';
import { resolve } from 'node:path';
import { pathToFileURL } from 'node:url';
import { DcacheError, hasCode } from './errors.ts';
import { percentDecode } from './percent.ts';
import { redact } from './redact.ts';
import { schemeOf } from './schemes.ts';

/** The kernel's limits on one name and on a path. */
const MAX_SEGMENT_BYTES = 255;
const MAX_NAME_BYTES = 4000;
/** The largest known jobs name some hundreds. */
export const MAX_RESOURCES = 10_000;

export const KINDS = ['file', 'archive', 'libjar'] as const;
export type Kind = (typeof KINDS)[number];

/** A resource as a job names it. */
export interface ResourceSpec {
  /** The absolute URI, with no fragment. */
  readonly uri: string;
  /** The link's path, relative to the task's directory. */
  readonly name: string;
  readonly kind: Kind;
  /** The whole file's digest, in lower-case hex. */
  readonly sha256?: string;
}

/** A resource as a lock file records it. It has a CID, a version or both. */
export interface LockRecord extends ResourceSpec {
  /** The origin's version, which a fetch demands unless there is a CID. */
  readonly version?: string;
  readonly cid?: string;
  /** The size of the content, or of a directory's pack. Older lock files lack it. */
  readonly sizeBytes?: number;
  readonly directory?: boolean;
  /** The URI had a password or query, without which it may name something else. */
  readonly redacted?: boolean;
}

/** A resource in a request, which may or may not come from a lock file. */
export type Resource = ResourceSpec & Partial<LockRecord>;

/** A URI's fragment begins at its first `#`. A path is taken as it is typed, up to its last. */
export function uriOf(text: string, cwd: string): { uri: string; fragment: string } {
  const isUri = (schemeOf(text)?.form === '/PATH' ? /^\w+:\// : /^([a-z][a-z\d+.-]*:\/\/|cid:)/i).test(text);
  const hashAt = isUri ? text.indexOf('#') : text.lastIndexOf('#');
  const location = hashAt < 0 ? text : text.slice(0, hashAt);
  if (location === '') throw new DcacheError('USAGE', `"${text}" names no URI or path`);
  const advice = adviceOnScheme(location, cwd);
  if (advice) throw new DcacheError('USAGE', advice);
  if (isUri && !URL.canParse(location)) {
    // The usual cause is a bare "#", "?", "/" or "," in a password. That cannot be redacted, so it is not quoted.
    const problem = `a resource that begins "${text.slice(0, text.indexOf(':'))}:" is not a valid URI`;
    const remedy = 'check its host and port, and percent-encode any # ? / or , in its password';
    throw new DcacheError('USAGE', `${problem}; ${remedy}`);
  }
  const uri = isUri ? location : pathToFileURL(absolute(location, cwd)).href;
  return { uri, fragment: hashAt < 0 ? '' : text.slice(hashAt + 1) };
}

/** Corrects a mistyped start of a URI. The advice quotes nothing past the slashes, where a password may be. */
function adviceOnScheme(location: string, cwd: string): string | undefined {
  const [start, blank, written, separator] = /^(\s*)([a-z\d]+)(:[:/\\]*|;?\/\/+)/i.exec(location) ?? [];
  const form = schemeOf(`${written}:`)?.form;
  if (!written || !separator || !form) return undefined;
  const mayLackHost = form === '/PATH';
  const rightSeparator = mayLackHost ? /^:\/+$/ : form === 'BUCKET/KEY' ? /^:\/\/$/ : /^:\/\/+$/;
  if (!blank && rightSeparator.test(separator)) return undefined;
  // "file:1" and "http//index.html" are paths as well.
  if ((mayLackHost || !separator.startsWith(':')) && existsSync(resolve(cwd, location))) return undefined;
  return `a resource that begins "${start}" is not a valid URI; write ${written.toLowerCase()}://${form}`;
}

/** After a symbolic link, `..` is the parent of its target, so only the file system can say where that is. */
function absolute(path: string, cwd: string): string {
  const [, upward, rest = ''] = /^(.*\/\.\.)(\/.*)?$/s.exec(path) ?? [];
  if (!upward) return resolve(cwd, path);
  try {
    return resolve(realpathSync.native(path.startsWith('/') ? upward : `${cwd}/${upward}`), `.${rest}`);
  } catch (cause) {
    throw new DcacheError(hasCode(cause, 'EACCES') ? 'FORBIDDEN' : 'NOT_FOUND', `cannot reach ${path}`, { cause });
  }
}

export function parseResource(text: string, kind: Kind, cwd: string): ResourceSpec {
  const { uri, fragment } = uriOf(text, cwd);
  const { given, sha256 } = parseFragment(fragment);
  const name = given === '' ? fileNameOf(uri) : percentDecode(given);
  if (name === undefined) throw new DcacheError('USAGE', `${redact(uri)} has no file name to link it by; add #NAME`);
  return { uri, name: checkName(name), kind, sha256 };
}

function parseFragment(fragment: string): { given: string; sha256?: string } {
  // Anything that resembles a digest is parsed as one. Taking it for a name would silently skip the check.
  const attempt = /(^|[^a-z\d]|%26)(sha-?\d*|md5)(sum)?\s*([=:]|%3d)|&sha-?\d|(^|&)sha-?256\W?[\da-f]{64}$/i.exec(
    fragment,
  );
  if (!attempt) return { given: fragment };
  const digest = fragment.slice(attempt.index).replace(/^&/, '');
  const sha256 = /^sha256=([\da-f]{64})$/i.exec(digest)?.[1]?.toLowerCase();
  if (!sha256) throw new DcacheError('USAGE', `"${digest}" is not a digest; write #[NAME&]sha256= and 64 hex digits`);
  return { given: fragment.slice(0, attempt.index), sha256 };
}

/** The URI's last segment, if that can be a file's name. */
export function fileNameOf(uri: string): string | undefined {
  const path = uri.replace(/^[^:]*:(\/\/[^/?]*)?/, '').replace(/\?.*/s, '');
  const segment = percentDecode(path.split('/').findLast((part) => part !== '') ?? '');
  return segment === '' || segment === '.' || segment.includes('/') || flawOf(segment) ? undefined : segment;
}

/** Among libjars, `DIR/*` stands for the jars in DIR. */
export function isJarWildcard({ kind, uri }: Resource): boolean {
  return kind === 'libjar' && uri.endsWith('/*');
}

export function cidOfUri(uri: string): string | undefined {
  return /^cid:(?:\/\/)?(.*)/is.exec(uri)?.[1];
}

/** Returns the name with `./` and doubled slashes taken out. */
export function checkName(name: string): string {
  const segments = name.split('/').filter((segment) => segment !== '' && segment !== '.');
  const flaw =
    (name.startsWith('/') && 'it is absolute') ||
    (segments.length === 0 && 'it is empty') ||
    (Buffer.byteLength(name) > MAX_NAME_BYTES && 'it is too long') ||
    segments.map(flawOf).find(Boolean);
  if (flaw) throw new DcacheError('USAGE', `${JSON.stringify(name)} cannot be a link's name: ${flaw}`);
  return segments.join('/');
}

/** Merges repeats, and refuses names that conflict. */
export function distinct<R extends Resource>(resources: readonly R[]): R[] {
  if (resources.length > MAX_RESOURCES) {
    throw new DcacheError('USAGE', `${resources.length} resources are too many; the limit is ${MAX_RESOURCES}`);
  }
  const byName = new Map<string, R>();
  for (const resource of resources) {
    const other = byName.get(resource.name);
    if (other && !agree(other, resource)) {
      const both = [other, resource].map(({ kind, uri }) => `the ${kind} ${redact(uri)}`).join(' and ');
      throw new DcacheError('USAGE', `${both} would both be linked as "${resource.name}"; give one another #NAME`);
    }
    // A jar's place on the classpath is where it is first named as one.
    if (other?.kind === 'file' && resource.kind === 'libjar') byName.delete(resource.name);
    byName.set(resource.name, other ? merged(other, resource) : resource);
  }
  for (const name of byName.keys()) {
    for (let end = name.indexOf('/'); end > 0; end = name.indexOf('/', end + 1)) {
      if (!byName.has(name.slice(0, end))) continue;
      throw new DcacheError('USAGE', `the link "${name}" would be inside the link "${name.slice(0, end)}"`);
    }
  }
  return [...byName.values()];
}

/** Two mentions agree even if only one has a digest, version or CID, or only one is a libjar. */
function agree(a: Resource, b: Resource): boolean {
  const demandsAgree = (['sha256', 'version', 'cid'] as const).every((key) => !a[key] || !b[key] || a[key] === b[key]);
  return a.uri === b.uri && (a.kind === 'archive') === (b.kind === 'archive') && demandsAgree;
}

function merged<R extends Resource>(a: R, b: R): R {
  const given = Object.entries(b).filter(([, value]) => value);
  return { ...a, ...Object.fromEntries(given), kind: a.kind === 'file' ? b.kind : a.kind };
}

function flawOf(segment: string): string | undefined {
  if (segment === '..') return 'it has ".." in it';
  if (/\p{Cc}/u.test(segment)) return 'it has a control character in it';
  return Buffer.byteLength(segment) > MAX_SEGMENT_BYTES ? 'it is too long' : undefined;
}
