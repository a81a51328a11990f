/** The http:// and https:// origin. */

import { Readable } from 'node:stream';
import { DcacheError } from '../model/errors.ts';
import { redact } from '../model/redact.ts';
import type { AllowList } from './allow-list.ts';
import { changed, stillChanging } from './failures.ts';
import type { HttpClient, HttpRequest, Reply } from './http-client.ts';
import { type Description, describe, extentOf, rangeHeader, UNVERSIONED } from './http-version.ts';
import type { OriginFile } from './origin.ts';
import type { Piece } from './ranges.ts';
import type { Remotes } from './remote.ts';
import { Settler } from './settle.ts';
import { identityOf, isSigned } from './signed-url.ts';

export class HttpOrigin {
  private readonly settler = new Settler();

  constructor(
    private readonly client: HttpClient,
    private readonly remotes: Remotes,
    private readonly allow: AllowList | undefined,
  ) {}

  async probe(uri: string, signal: AbortSignal): Promise<OriginFile> {
    const url = new URL(uri);
    const identity = identityOf(url);
    const target = new Target(this.client, url, this.allow);
    const look = () => this.remotes.retrying(signal, () => target.look(signal));
    const { seen, settled } = await this.settler.settle(identity, signal, look);
    if (!settled && seen.stampsWrites) throw stillChanging(target.name);
    // With no version, nothing ties the length that was seen to the bytes that will be read.
    const file = settled && seen.version !== undefined ? seen : UNVERSIONED;
    return this.remotes.file({
      ...file,
      name: target.name,
      identity,
      open: (start, end, signal) => target.open(file, start, end, signal),
      currentVersion: async (signal) => (await target.look(signal)).version,
    });
  }
}

/** One URL. It keeps to where its redirects led, so that all of a read comes from one mirror with no detours. */
class Target {
  readonly name: string;
  private location: URL;

  constructor(
    private readonly client: HttpClient,
    private readonly url: URL,
    private readonly allow: AllowList | undefined,
  ) {
    this.name = redact(url.href);
    this.location = url;
  }

  /** HEAD comes first, since a server that ignores Range answers any GET with the whole file. */
  async look(signal: AbortSignal): Promise<Description> {
    const ask = async (method: string, headers?: Record<string, string>) => {
      const reply = await this.ask({ method, headers, signal });
      reply.discard();
      return reply;
    };
    // A signature covers the method.
    if (!isSigned(this.location)) {
      const head = await ask('HEAD');
      // Some frameworks give every HEAD a length of zero, and a GET of a file that is really empty costs nothing.
      if (head.status === 200 && head.contentLength !== 0) return describe(head, this.url);
      if (head.status === 429 || head.status === 503) throw head.refusal();
    }
    let reply = await ask('GET', { range: rangeHeader(0, 1) });
    // An empty file has no first byte.
    if (reply.status === 416) reply = await ask('GET');
    if (!reply.hasContent) throw reply.refusal();
    return describe(reply, this.url);
  }

  /** Sends no If-Match: each reply's own validators are checked, which also covers servers that ignore conditions. */
  async open(file: Description, start: number, end: number, signal: AbortSignal): Promise<Piece> {
    const whole = start === 0 && end >= (file.sizeBytes ?? Infinity);
    const reply = await this.ask({ method: 'GET', headers: whole ? {} : { range: rangeHeader(start, end) }, signal });
    try {
      // With no length, this is how a resumed read learns that it has everything.
      if (reply.status === 416 && end === Infinity) {
        reply.discard();
        return { start, end: start, isLast: true, body: Readable.from([]) };
      }
      if (reply.status === 416) throw changed(this.name);
      if (!reply.hasContent) throw reply.refusal();
      const { validator, sizeBytes } = describe(reply, this.url);
      if (differ(validator, file.validator) || differ(sizeBytes, file.sizeBytes)) throw changed(this.name);
      const range = reply.status === 206 ? (reply.header('content-range') ?? '') : undefined;
      return { ...extentOf(this.name, start, range, reply.contentLength), body: reply.body() };
    } catch (error) {
      reply.discard();
      throw error;
    }
  }

  private async ask(request: Omit<HttpRequest, 'name'>): Promise<Reply> {
    const from = this.location;
    const detoured = from !== this.url;
    try {
      const reply = await this.client.follow(from, { ...request, name: this.name }, this.allow);
      if (reply.hasContent) this.location = reply.url;
      if (reply.status < 400 || reply.status === 429 || !detoured) return reply;
      reply.discard();
    } catch (error) {
      if (!(detoured && error instanceof DcacheError)) throw error;
    }
    // The redirect's signature has expired or was for another method, or the mirror is down.
    this.location = this.url;
    return this.ask(request);
  }
}

/** A reply that leaves a header out proves nothing, and the confirmation at the end covers it. */
function differ<T>(a: T | undefined, b: T | undefined): boolean {
  return a !== undefined && b !== undefined && a !== b;
}
