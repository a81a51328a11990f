/** Sends HTTP requests for origins: proxies, redirects, timeouts, and errors that keep secrets. Never decodes a body. */

import { STATUS_CODES } from 'node:http';
import { unescape as percentDecode } from 'node:querystring';
import { type Dispatcher, EnvHttpProxyAgent } from 'undici';
import { DcacheError } from '../model/errors.ts';
import { refusal, unreachable } from './failures.ts';
import type { Patience } from './patience.ts';

/** As many as browsers follow. */
const MAX_REDIRECTS = 20;
const REDIRECT_STATUSES = [301, 302, 303, 307, 308];
/** An unwanted body up to this size is read to keep its connection; a longer one is cut off. */
const MAX_DRAINED_BYTES = 16 * 1024;

export interface HttpRequest {
  /** The redacted URI that the user gave, for messages. */
  readonly name: string;
  readonly method: 'GET' | 'HEAD';
  readonly headers?: Readonly<Record<string, string>>;
  readonly signal: AbortSignal;
}

export class Reply {
  constructor(
    private readonly request: HttpRequest,
    private readonly response: Dispatcher.ResponseData,
  ) {}

  get status(): number {
    return this.response.statusCode;
  }

  header(name: string): string | undefined {
    const value = this.response.headers[name];
    return Array.isArray(value) ? value[0] : value;
  }

  get contentLength(): number | undefined {
    const length = this.header('content-length') ?? '';
    return /^\d+$/.test(length) ? Number(length) : undefined;
  }

  async *body(): AsyncIterable<Uint8Array> {
    try {
      yield* this.response.body;
    } catch (error) {
      this.request.signal.throwIfAborted();
      throw unreachable(this.request.name, error);
    }
  }

  discard(): void {
    const body = this.response.body.on('error', () => {});
    if (this.request.method === 'HEAD' || (this.contentLength ?? Infinity) <= MAX_DRAINED_BYTES) body.resume();
    else body.destroy();
  }

  /** The error that this reply's status stands for. */
  refusal(): DcacheError {
    const answer = `HTTP ${this.status} ${STATUS_CODES[this.status] ?? ''}`.trim();
    return refusal(this.request.name, this.status, answer, this.header('retry-after'));
  }
}

export class HttpClient {
  private readonly dispatcher: Dispatcher;

  constructor(env: NodeJS.ProcessEnv, patience: Patience) {
    this.dispatcher = new EnvHttpProxyAgent({
      httpProxy: env.http_proxy ?? env.HTTP_PROXY ?? '',
      httpsProxy: env.https_proxy ?? env.HTTPS_PROXY ?? '',
      noProxy: env.no_proxy ?? env.NO_PROXY ?? '',
      connectTimeout: patience.connectTimeoutMs,
      headersTimeout: patience.stallTimeoutMs,
      bodyTimeout: patience.stallTimeoutMs,
    });
  }

  /** Sends the request and follows its redirects. */
  async follow(first: URL, request: HttpRequest): Promise<Reply> {
    let url = first;
    for (let redirects = 0; redirects <= MAX_REDIRECTS; redirects++) {
      const reply = await this.send(url, request);
      const location = reply.header('location');
      if (location === undefined || !REDIRECT_STATUSES.includes(reply.status)) return reply;
      reply.discard();
      url = redirected(url, location, request.name);
    }
    throw new DcacheError('ORIGIN_DOWN', `${request.name} redirects more than ${MAX_REDIRECTS} times`);
  }

  async send(url: URL, request: HttpRequest): Promise<Reply> {
    const { method, signal, name } = request;
    const headers = {
      'user-agent': 'dcache-p2p',
      accept: '*/*',
      'accept-encoding': 'identity',
      // A cache on the way must ask the origin, or it would hide an overwrite.
      'cache-control': 'no-cache',
      ...basicAuthorization(url),
      ...request.headers,
    };
    try {
      const path = url.pathname + url.search;
      // undici would otherwise close the connection after each HEAD.
      const options = { origin: url.origin, path, method, headers, signal, reset: false };
      return new Reply(request, await this.dispatcher.request(options));
    } catch (error) {
      signal.throwIfAborted();
      throw unreachable(name, error);
    }
  }

  close(): Promise<void> {
    return this.dispatcher.destroy();
  }
}

/** The next URL, which keeps the user and password only on the same scheme, host and port. */
function redirected(from: URL, location: string, name: string): URL {
  // Headers arrive as Latin-1, and servers put raw UTF-8 in this one.
  const target = location.replace(/[\x80-\xff]/g, (byte) => `%${byte.charCodeAt(0).toString(16)}`);
  const to = URL.canParse(target, from.href) ? new URL(target, from) : undefined;
  if (to === undefined || !/^https?:$/.test(to.protocol)) {
    throw new DcacheError('FORBIDDEN', `${name} redirects to something that is not an HTTP URL`);
  }
  if (to.origin === from.origin && to.username === '') {
    to.username = from.username;
    to.password = from.password;
  }
  return to;
}

function basicAuthorization({ username, password }: URL): { authorization?: string } {
  if (username === '' && password === '') return {};
  return { authorization: `Basic ${Buffer.from(percentDecode(`${username}:${password}`)).toString('base64')}` };
}
