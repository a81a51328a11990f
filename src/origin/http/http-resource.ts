/** Probes and reads one URL. It remembers where redirects led, so that a whole read uses one mirror. */

import { Readable } from 'node:stream';
import { DcacheError, hasCode } from '../../api/errors.ts';
import { redact } from '../../api/redact.ts';
import type { AllowList } from '../allow-list.ts';
import { changed } from '../failures.ts';
import type { HttpClient, HttpRequest, Reply } from '../network/http-client.ts';
import { describe, differ, extentOf, type HttpStat, rangeHeader } from './http-version.ts';
import { isSigned } from './signed-url.ts';

export class HttpResource {
  readonly name: string;
  private location: URL;
  private ignoresRange = false;

  constructor(
    private readonly client: HttpClient,
    readonly url: URL,
    private readonly trustsHead: boolean,
    private readonly allow: AllowList | undefined,
  ) {
    this.name = redact(url.href);
    this.location = url;
  }

  /** HEAD comes first, since a server that ignores Range answers any GET with the whole file. */
  async stat(signal: AbortSignal, known?: HttpStat): Promise<HttpStat> {
    const ask = async (method: string, headers?: Record<string, string>) => {
      const reply = await this.ask({ method, headers, signal });
      reply.discard();
      return reply;
    };
    // A signature is valid for only one method.
    if (this.trustsHead && !isSigned(this.location)) {
      const head = await ask('HEAD');
      // Some frameworks give every HEAD a length of zero, and a GET of a file that is really empty costs nothing.
      if (head.status === 200 && head.contentLength !== 0) return describe(head, this.url);
      if (head.status === 429 || head.status === 503) throw head.statusError();
    }
    // If-None-Match keeps a server that ignores Range from sending the whole file again.
    const etag = this.ignoresRange ? known?.strongEtag : undefined;
    const { location } = this;
    let reply = await ask('GET', { range: rangeHeader(0, 1), ...(etag && { 'if-none-match': etag }) });
    if (known && reply.status === 304 && reply.url === location) return known;
    // An empty file has no first byte, and a 304 from another location proves nothing.
    if (reply.status === 416 || reply.status === 304) reply = await ask('GET');
    if (!reply.hasContent) throw this.statusError(reply);
    this.ignoresRange = reply.status === 200;
    return describe(reply, this.url);
  }

  /** Sends no If-Match: each reply's own validators are checked, which also covers servers that ignore conditions. */
  async open(
    file: HttpStat,
    start: number,
    end: number,
    selfConfirming: boolean,
    request: Pick<HttpRequest, 'signal' | 'via'>,
  ) {
    const whole = start === 0 && end >= (file.sizeBytes ?? Infinity);
    const reply = await this.ask({
      method: 'GET',
      headers: whole ? {} : { range: rangeHeader(start, end) },
      ...request,
    });
    try {
      // With no length, this is how a resumed read learns that it has everything.
      if (reply.status === 416 && end === Infinity) {
        reply.discard();
        return { start, end: start, isLast: true, body: Readable.from([]) };
      }
      if (reply.status === 416) throw changed(this.name);
      if (!reply.hasContent) throw this.statusError(reply);
      const { validator, sizeBytes, reuse } = describe(reply, this.url);
      // Some servers mark only a GET as private. The next probe will use GET, and so keep other callers out.
      if (this.trustsHead && reuse.isPrivate && !file.reuse.isPrivate) throw changed(this.name);
      if (differ(validator, file.validator) || differ(sizeBytes, file.sizeBytes)) throw changed(this.name);
      if (selfConfirming && validator === undefined) throw changed(this.name);
      const range = reply.status === 206 ? (reply.header('content-range') ?? '') : undefined;
      return { ...extentOf(this.name, start, range, reply.contentLength), body: reply.body() };
    } catch (error) {
      reply.discard();
      throw error;
    }
  }

  /** Stores answer an expired signature with 403 or 400. */
  private statusError(reply: Reply): DcacheError {
    const error = reply.statusError();
    if (!(isSigned(this.url) && hasCode(error, 'FORBIDDEN', 'USAGE'))) return error;
    return new DcacheError('FORBIDDEN', `${error.message}; its signature may have expired`);
  }

  private async ask(request: Omit<HttpRequest, 'name'>): Promise<Reply> {
    const from = this.location;
    const redirected = from !== this.url;
    try {
      const reply = await this.client.follow(from, { ...request, name: this.name }, this.allow);
      if (reply.hasContent) this.location = reply.url;
      if (reply.status < 400 || reply.status === 429 || !redirected) return reply;
      reply.discard();
    } catch (error) {
      if (!(redirected && error instanceof DcacheError)) throw error;
    }
    // The redirect's signature has expired or was for another method, or the mirror is down.
    this.location = this.url;
    return this.ask(request);
  }
}
