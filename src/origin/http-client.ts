/** Sends HTTP requests for origins: proxies, redirects, timeouts, and errors that keep secrets. Never decodes a body. */

import { readFileSync } from 'node:fs';
import { STATUS_CODES } from 'node:http';
import type { Socket } from 'node:net';
import { Duplex } from 'node:stream';
import { createSecureContext, rootCertificates, type SecureContext } from 'node:tls';
import { type buildConnector, Client, type Dispatcher, EnvHttpProxyAgent } from 'undici';
import { DcacheError, messageOf } from '../model/errors.ts';
import { percentDecode } from '../model/percent.ts';
import type { AllowList } from './allow-list.ts';
import { guarded, refusal, unreachable } from './failures.ts';
import type { Patience } from './patience.ts';
import type { Settings } from './settings.ts';

/** As many as browsers follow. */
const MAX_REDIRECTS = 20;
const REDIRECT_STATUSES = [301, 302, 303, 307, 308];
/** An unwanted body up to this size is read to keep its connection; a longer one is cut off. */
const MAX_DRAINED_BYTES = 16 * 1024;

export interface HttpRequest {
  /** The redacted URI that the user gave, for messages. */
  readonly name: string;
  readonly method: string;
  readonly headers?: Readonly<Record<string, string>>;
  readonly signal: AbortSignal;
}

export class Reply {
  constructor(
    readonly url: URL,
    private readonly request: HttpRequest,
    private readonly response: Dispatcher.ResponseData,
  ) {
    // A body that nobody reads may fail too.
    response.body.on('error', () => {});
  }

  get status(): number {
    return this.response.statusCode;
  }

  get hasContent(): boolean {
    return this.status === 200 || this.status === 206;
  }

  header(name: string): string | undefined {
    const value = this.response.headers[name];
    return Array.isArray(value) ? value[0] : value;
  }

  get headerNames(): string[] {
    return Object.keys(this.response.headers);
  }

  get contentLength(): number | undefined {
    const length = this.header('content-length') ?? '';
    return /^\d+$/.test(length) ? Number(length) : undefined;
  }

  /** Where a redirect leads. The user and password go along only to the same scheme, host and port. */
  location(): URL | undefined {
    // Headers arrive as Latin-1, and servers put raw UTF-8 in this one.
    const target = this.header('location')?.replace(/[\x80-\xff]/g, (byte) => `%${byte.charCodeAt(0).toString(16)}`);
    if (target === undefined || !REDIRECT_STATUSES.includes(this.status)) return undefined;
    const to = URL.canParse(target, this.url.href) ? new URL(target, this.url) : undefined;
    if (to === undefined || !/^https?:$/.test(to.protocol)) {
      this.discard();
      throw new DcacheError('FORBIDDEN', `${this.request.name} redirects to something that is not an HTTP URL`);
    }
    if (to.origin === this.url.origin && to.username === '') {
      to.username = this.url.username;
      to.password = this.url.password;
    }
    return to;
  }

  body(): AsyncIterable<Uint8Array> {
    return guarded(this.request.name, this.response.body, this.request.signal);
  }

  async text(maxBytes: number): Promise<string> {
    const chunks: Uint8Array[] = [];
    let bytes = 0;
    for await (const chunk of this.body()) {
      bytes += chunk.length;
      if (bytes > maxBytes)
        throw new DcacheError('USAGE', `the reply for ${this.request.name} is over ${maxBytes} bytes`);
      chunks.push(chunk);
    }
    return Buffer.concat(chunks).toString();
  }

  discard(): void {
    const { body } = this.response;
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
  /** Apart, so that plain HTTP does not wait for CA certificates to be parsed. */
  private readonly dispatchers: { plain?: Dispatcher; secure?: Dispatcher } = {};

  constructor(
    private readonly env: Settings,
    private readonly patience: Patience,
  ) {}

  /** A client that trusts this file's CAs too. It needs no closing, since idle connections end by themselves. */
  trusting(caFile: string | undefined): HttpClient {
    if (caFile === this.env.AWS_CA_BUNDLE) return this;
    return new HttpClient({ ...this.env, AWS_CA_BUNDLE: caFile }, this.patience);
  }

  /** Sends the request and follows its redirects. */
  async follow(first: URL, request: HttpRequest, allow?: AllowList): Promise<Reply> {
    let url = first;
    for (let redirects = 0; redirects <= MAX_REDIRECTS; redirects++) {
      const reply = await this.send(url, request);
      const location = reply.location();
      if (location === undefined) return reply;
      reply.discard();
      allow?.check(location.href, request.name);
      url = location;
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
      return new Reply(url, request, await this.raw({ origin: url.origin, path, method, headers, signal }));
    } catch (error) {
      signal.throwIfAborted();
      throw unreachable(name, error);
    }
  }

  /** Sends a request exactly as it is, for one that is signed. */
  raw(options: Dispatcher.RequestOptions & { origin: string }): Promise<Dispatcher.ResponseData> {
    const kind = options.origin.startsWith('https:') ? 'secure' : 'plain';
    this.dispatchers[kind] ??= dispatcherFor(this.env, this.patience, kind === 'secure' ? trustOf(this.env) : {});
    // undici would otherwise close the connection after each HEAD.
    return this.dispatchers[kind].request({ ...options, reset: false });
  }

  async close(): Promise<void> {
    await Promise.all(Object.values(this.dispatchers).map((dispatcher) => dispatcher.destroy()));
  }
}

function dispatcherFor(env: Settings, patience: Patience, trust: { secureContext?: SecureContext }): Dispatcher {
  return new EnvHttpProxyAgent({
    httpProxy: proxyUrl(env.http_proxy ?? env.HTTP_PROXY),
    httpsProxy: proxyUrl(env.https_proxy ?? env.HTTPS_PROXY),
    noProxy: env.no_proxy ?? env.NO_PROXY ?? '',
    // Proxies commonly refuse to tunnel to port 80.
    proxyTunnel: false,
    proxyTls: { timeout: patience.connectTimeoutMs, ...trust },
    connect: { timeout: patience.connectTimeoutMs, ...trust },
    headersTimeout: patience.stallTimeoutMs,
    bodyTimeout: patience.stallTimeoutMs,
  });
}

/** Has undici compile its parser, which it does on its first reply. This one comes from memory. */
export async function warmUp(): Promise<void> {
  const socket = new Duplex({
    read() {},
    write(_request, _encoding, done) {
      this.push('HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\n.');
      done();
    },
  });
  const connect: buildConnector.connector = (_, connected) => queueMicrotask(() => connected(null, socket as Socket));
  const client = new Client('http://localhost', { connect });
  await (await client.request({ method: 'GET', path: '/' })).body.dump();
  await client.destroy();
}

/** As for curl, the scheme may be left out. */
function proxyUrl(setting: string | undefined): string {
  if (setting === undefined) return '';
  const url = setting.includes('://') ? setting : `http://${setting}`;
  if (/^(https?|socks5?):/i.test(url) && URL.canParse(url)) return url;
  throw new DcacheError('CONFIG', 'HTTP_PROXY or HTTPS_PROXY is not the URL of an HTTP or SOCKS5 proxy');
}

/** Node reads NODE_EXTRA_CA_CERTS by itself, but drops it once it is given a list. */
function trustOf(env: Settings): { secureContext?: SecureContext } {
  const files = [env.SSL_CERT_FILE, env.CURL_CA_BUNDLE, env.AWS_CA_BUNDLE];
  if (files.every((file) => file === undefined)) return {};
  try {
    const extra = [...files, env.NODE_EXTRA_CA_CERTS].flatMap((file) => (file ? [readFileSync(file)] : []));
    return { secureContext: createSecureContext({ ca: [...rootCertificates, ...extra] }) };
  } catch (error) {
    throw new DcacheError('CONFIG', `cannot load the CA certificates: ${messageOf(error)}`);
  }
}

function basicAuthorization({ username, password }: URL): { authorization?: string } {
  if (username === '' && password === '') return {};
  return { authorization: `Basic ${Buffer.from(percentDecode(`${username}:${password}`)).toString('base64')}` };
}
