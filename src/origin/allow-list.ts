/** Limits what a shared agent may read, since its whole group can read all that it caches. */

import { realpathSync, statSync } from 'node:fs';
import { lstat, realpath } from 'node:fs/promises';
import { dirname, isAbsolute } from 'node:path';
import { fileURLToPath, pathToFileURL } from 'node:url';
import { DcacheError } from '../api/errors.ts';
import { percentDecode } from '../api/percent.ts';
import { redact } from '../api/redact.ts';
import { schemeOf } from '../api/schemes.ts';
import { fileIdOf } from '../os/file-id.ts';
import { ignoreErrors } from '../os/ignore-errors.ts';
import type { SystemCalls } from './file/system-calls.ts';

const OTHERS_READ = 0o004;
const OTHERS_ENTER = 0o001;

export class AllowList {
  /** Canonical and sorted. Each ends in a slash, so that it matches only whole segments. */
  readonly prefixes: readonly string[];
  private readonly realPrefixes: readonly string[];
  private readonly secretIds: readonly string[];

  /** `secrets` are the agent's own files, which are refused whatever their modes and the list allow. */
  constructor(prefixes: readonly string[], secrets: readonly string[] = []) {
    this.prefixes = [...new Set(prefixes.map(parsePrefix))].sort();
    this.realPrefixes = this.prefixes.filter((prefix) => prefix.startsWith('file:')).map(resolvedPrefix);
    this.secretIds = secrets.map((path) => fileIdOf(statSync(path, { bigint: true })));
  }

  /** Restores the methods of a copy that was sent to a worker thread. No path is resolved again. */
  static revive(copy: AllowList): AllowList {
    return Object.assign(new AllowList([]), copy);
  }

  /** `name` is what the caller asked for, which differs from `uri` after a redirect. */
  check(uri: string, name = redact(uri)): void {
    const scheme = schemeOf(uri);
    if (scheme?.queryAuthenticates && uri.includes('?')) {
      const origin = scheme.origin.toUpperCase();
      throw new DcacheError('FORBIDDEN', `${name} has a query, but a shared agent reads ${origin} only as itself`);
    }
    if (this.covers(uri, this.prefixes)) return;
    const how = name === redact(uri) ? 'is not under' : 'leads outside';
    throw new DcacheError('FORBIDDEN', `${name} ${how} what this shared agent may read: ${this.prefixes.join(', ')}`);
  }

  /** Checks a path that cannot be opened, since that error would reveal what exists behind a link. */
  async checkUnopened(path: string, name = path): Promise<void> {
    const stats = await lstat(path).catch(() => undefined);
    if (!stats) return this.checkUnopened(dirname(path), name);
    const real = await realpath(path).catch(() => undefined);
    if (real === path || (real && this.covers(pathToFileURL(real).href, this.realPrefixes))) return;
    throw leadsOutside(name);
  }

  /** Checks the open file itself, so that no link or rename can get round the list. */
  async checkOpened(fd: number, name: string, { readlink, stat }: SystemCalls): Promise<void> {
    const descriptor = `/proc/self/fd/${fd}`;
    const path = await readlink(descriptor);
    const stats = await stat(descriptor);
    if (!this.covers(pathToFileURL(path).href, this.realPrefixes) || this.secretIds.includes(fileIdOf(stats))) {
      throw leadsOutside(name);
    }
    const needed = stats.isDirectory() ? OTHERS_READ | OTHERS_ENTER : OTHERS_READ;
    let isPublic = (Number(stats.mode) & needed) === needed;
    for (let below = path; isPublic && below !== '/'; below = dirname(below)) {
      isPublic = (Number((await stat(dirname(below))).mode) & OTHERS_ENTER) !== 0;
    }
    if (!isPublic)
      throw new DcacheError('FORBIDDEN', `${name} is not readable by everyone, so a shared agent will not take it`);
  }

  private covers(uri: string, prefixes: readonly string[]): boolean {
    const form = canonical(uri);
    return form !== undefined && prefixes.some((prefix) => form.startsWith(prefix));
  }
}

function leadsOutside(name: string): DcacheError {
  return new DcacheError('FORBIDDEN', `${name} leads outside what this shared agent may read`);
}

/** The URI in the form of a prefix, or undefined if some server might read a ".." in its path. */
function canonical(uri: string): string | undefined {
  if (!URL.canParse(uri)) return undefined;
  const { protocol, host, pathname } = new URL(uri);
  const { resolvesDots, aliasOf = protocol.slice(0, -1) } = schemeOf(protocol) ?? {};
  const path = resolvesDots ? pathname : uri.replace(/^[^:]*:(\/\/[^/?]*)?|\?.*/gs, '');
  let decoded = path;
  for (let before = ''; before !== decoded; decoded = percentDecode(decoded)) before = decoded;
  if (/(^|[/\\])\.\.([/\\;]|$)|\p{Cc}/u.test(decoded)) return undefined;
  const segments = path
    .replace(/^\/|\/$/g, '')
    .split('/')
    .map((segment) => encodeURIComponent(percentDecode(segment).toWellFormed()));
  return `${aliasOf}://${host}/${segments.join('/')}/`.replace(/(?<=\/\/[^/]*\/)\/$/, '');
}

function parsePrefix(text: string): string {
  const form = canonical(isAbsolute(text) ? pathToFileURL(text).href : text);
  if (form && /^[a-z][a-z\d]*:\/\/[^?#@]*$|^\//i.test(text)) return form;
  const rule = 'must be an absolute path, or a URI with no user, query or ".."';
  throw new DcacheError('CONFIG', `--allow ${redact(text)} ${rule}`);
}

/** A prefix may be a link, such as /data to /mnt/data. One that does not exist yet is left as it is. */
function resolvedPrefix(prefix: string): string {
  return ignoreErrors(() => parsePrefix(realpathSync(fileURLToPath(prefix)))) ?? prefix;
}
