/** Speaks WebHDFS to one name service as one user: finds the active NameNode, and reads Hadoop's errors. */

import type { LRUCache } from 'lru-cache';
import * as v from 'valibot';
import { DcacheError, hasCode } from '../../api/errors.ts';
import { encodePath } from '../../api/percent.ts';
import { redact } from '../../api/redact.ts';
import type { HttpClient, Reply } from '../network/http-client.ts';
import { statusError } from '../network/http-failures.ts';
import type { ThreadRequests } from '../network/thread-request.ts';
import { TransientError } from '../retry-policy.ts';

/** Holds the longest listing that is allowed, from a Hadoop that cannot page it. */
const MAX_JSON_BYTES = 96 * 1024 * 1024;

/** The HTTP status is ambiguous: a standby and a denied access are both 403, or both 500 on HttpFS. */
const STATUS_BY_EXCEPTION: Readonly<Record<string, number>> = {
  FileNotFoundException: 404,
  ParentNotDirectoryException: 404,
  AccessControlException: 403,
  AuthorizationException: 403,
  SecurityException: 403,
  InvalidToken: 403,
  IllegalArgumentException: 400,
  InvalidPathException: 400,
  UnsupportedOperationException: 400,
};

const Failure = v.object({
  RemoteException: v.object({
    exception: v.pipe(v.string(), v.regex(/^\w{1,80}$/)),
    message: v.nullish(v.string(), ''),
  }),
});

export type Query = Readonly<Record<string, string>>;

export class WebHdfs {
  /** The same on every node that knows the same NameNodes, whichever is active. */
  readonly id: string;

  constructor(
    private readonly http: HttpClient,
    /** The scheme and authority that the user wrote. */
    private readonly root: string,
    private readonly addresses: readonly string[],
    private readonly authentication: Query,
    /** The address that answered last, for each id. */
    private readonly active: LRUCache<string, string>,
  ) {
    this.id = addresses.map(redact).sort().join();
  }

  nameOf(path: string): string {
    return this.root + encodePath(path);
  }

  /** Asks each NameNode at most once, and returns the first answer or redirect. */
  async ask(path: string, query: Query, signal: AbortSignal): Promise<Reply> {
    const isActive = (address: string) => Number(redact(address) === this.active.get(this.id));
    const search = Object.entries({ ...query, ...this.authentication })
      .map(([key, value]) => `${key}=${encodeURIComponent(value)}`)
      .join('&');
    const failures: unknown[] = [];
    for (const address of this.addresses.toSorted((a, b) => isActive(b) - isActive(a))) {
      try {
        const url = new URL(`${address}/webhdfs/v1${encodePath(path)}?${search}`);
        const request = { name: `${this.nameOf(path)} at ${redact(address)}`, method: 'GET', signal };
        const reply = await checked(await this.http.send(url, request), request.name);
        this.active.set(this.id, redact(address));
        return reply;
      } catch (error) {
        if (!hasCode(error, 'ORIGIN_DOWN', 'TIMEOUT')) throw error;
        failures.push(error);
      }
    }
    // A failure that can be retried is preferred, since a standby may be about to take over.
    throw failures.find((error) => error instanceof TransientError) ?? failures[0];
  }

  async follow(reply: Reply, name: string, signal: AbortSignal, via?: ThreadRequests): Promise<Reply> {
    const location = reply.location();
    if (location === undefined) return reply;
    reply.discard();
    return checked(await this.http.follow(location, { name, method: 'GET', signal, via }), name);
  }

  async json<T>(path: string, query: Query, schema: v.GenericSchema<unknown, T>, signal: AbortSignal): Promise<T> {
    const name = this.nameOf(path);
    const parsed = await parse(await this.follow(await this.ask(path, query, signal), name, signal), schema);
    if (parsed !== undefined) return parsed;
    throw notWebHdfs(name);
  }
}

function notWebHdfs(name: string): DcacheError {
  return new DcacheError('CONFIG', `the server for ${name} does not speak WebHDFS; check its HTTP address`);
}

/** Keeps only the exception's name: its message may quote a token. */
async function checked(reply: Reply, name: string): Promise<Reply> {
  if (reply.status === 200 || reply.location() !== undefined) return reply;
  const remote = (await parse(reply, Failure))?.RemoteException;
  if (reply.status === 401) {
    const remedy = 'give a delegation token in HADOOP_TOKEN_FILE_LOCATION or HADOOP_TOKEN';
    throw new DcacheError('FORBIDDEN', `${name} needs authentication; ${remedy}`);
  }
  if (remote === undefined) throw reply.status === 404 ? notWebHdfs(name) : reply.statusError();
  // A standby that is given a token wraps its refusal in a SecurityException, and only the reply's text shows that.
  const exception = /\bStandbyException\b/.test(remote.message) ? 'StandbyException' : remote.exception;
  throw statusError(name, STATUS_BY_EXCEPTION[exception] ?? 503, exception, reply.header('retry-after'));
}

async function parse<T>(reply: Reply, schema: v.GenericSchema<unknown, T>): Promise<T | undefined> {
  // A file's id has 64 bits, of which a number would keep 53. Inside a JSON string these quotes would be escaped.
  const json = (await reply.text(MAX_JSON_BYTES)).replace(/("fileId"\s*:\s*)(-?\d+)/g, '$1"$2"');
  const result = v.safeParse(v.pipe(v.string(), v.parseJson(), schema), json);
  return result.success ? result.output : undefined;
}
