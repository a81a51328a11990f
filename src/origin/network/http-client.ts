/** Sends HTTP requests for all origins, with proxies, redirects and timeouts. It never decodes a body. */

import { STATUS_CODES } from 'node:http';
import type { Socket } from 'node:net';
import { Duplex } from 'node:stream';
import { LRUCache } from 'lru-cache';
import { type buildConnector, Client, type Dispatcher } from 'undici';
import { DcacheError } from '../../api/errors.ts';
import { percentDecode } from '../../api/percent.ts';
import { isNetworkSetting, keyOf, type Settings } from '../../api/settings.ts';
import type { AllowList } from '../allow-list.ts';
import type { RetryPolicy } from '../retry-policy.ts';
import { checkedBody, networkError, ProxyRefusal, statusError } from './http-failures.ts';
import { dispatcherFor, isForwarded, isHostLocal, proxyFor } from './http-route.ts';

/** As many as browsers follow. */
const MAX_REDIRECTS = 20;
const REDIRECT_STATUSES = [301, 302, 303, 307, 308];
/** An unwanted body up to this size is read to keep its connection; a longer one is cut off. */
const MAX_DRAINED_BYTES = 16 * 1024;
/** Clients expire so that an edited CA file is read again. A dropped one closes its connections as they go idle. */
const CLIENTS = { max: 32, ttl: 5 * 60_000 };

export interface HttpRequest {
  readonly name: string;
  readonly method: string;
  readonly headers?: Readonly<Record<string, string>>;
  readonly signal: AbortSignal;
}

type RawRequest = Omit<Dispatcher.RequestOptions, 'headers'> & { origin: string; headers: Record<string, string> };

export class Reply {
  redirects: readonly Reply[] = [];

  constructor(
    readonly url: URL,
    readonly isHostLocal: boolean,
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

  /** The members of a header that is a list, from all its lines, in lower case. */
  list(name: string): string[] {
    return `${this.response.headers[name] ?? ''}`.toLowerCase().match(/(?:"[^"]*"|[^\s,])+/g) ?? [];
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
    return checkedBody(this.request.name, this.response.body, this.request.signal);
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

  statusError(): DcacheError {
    const answer = `HTTP ${this.status} ${STATUS_CODES[this.status] ?? ''}`.trim();
    return statusError(this.request.name, this.status, answer, this.header('retry-after'));
  }
}

/** One client for each set of proxies and CAs that callers bring. */
export class HttpClients {
  private readonly clients = new LRUCache<string, HttpClient>(CLIENTS);
  private readonly keys = new WeakMap<Settings, string>();

  constructor(private readonly retryPolicy: RetryPolicy) {}

  for(settings: Settings): HttpClient {
    const key = this.keys.get(settings) ?? keyOf(settings, isNetworkSetting);
    this.keys.set(settings, key);
    const client = this.clients.get(key) ?? new HttpClient(settings, this.retryPolicy);
    if (!this.clients.has(key)) this.clients.set(key, client);
    return client;
  }

  async close(): Promise<void> {
    await Promise.all([...this.clients.values()].map((client) => client.close()));
  }
}

export class HttpClient {
  private readonly dispatchers = new Map<string, Dispatcher>();
  /** Names that led to a loopback or link-local address, as a host's own name often does. */
  private readonly hostLocalNames = new Set<string>();

  constructor(
    private readonly env: Settings,
    private readonly retryPolicy: RetryPolicy,
  ) {}

  proxyFor(url: URL): URL | undefined {
    return proxyFor(url, this.env);
  }

  /** For messages: names the proxy that leads to `url`, if one does. */
  via(url: URL): string {
    const proxy = this.proxyFor(url);
    return proxy === undefined ? '' : ` through the proxy ${proxy.host}`;
  }

  async follow(first: URL, request: HttpRequest, allow?: AllowList): Promise<Reply> {
    let url = first;
    for (const redirects: Reply[] = []; redirects.length <= MAX_REDIRECTS; ) {
      const reply = await this.send(url, request);
      const location = reply.location();
      if (location === undefined) return Object.assign(reply, { redirects });
      redirects.push(reply);
      reply.discard();
      allow?.check(location.href, request.name);
      url = location;
    }
    throw new DcacheError('ORIGIN_DOWN', `${request.name} redirects more than ${MAX_REDIRECTS} times`);
  }

  async send(url: URL, request: HttpRequest): Promise<Reply> {
    const { method, signal } = request;
    const name = request.name + this.via(url);
    const headers = {
      'user-agent': 'dcache-p2p',
      accept: '*/*',
      'accept-encoding': 'identity',
      // A cache on the way must ask the origin, or it would hide an overwrite.
      'cache-control': 'no-cache',
      ...((url.username || url.password) && { authorization: basicCredentials(url) }),
      ...request.headers,
    };
    try {
      const path = url.pathname + url.search;
      const response = await this.raw({ origin: url.origin, path, method, headers, signal });
      const isLocal = isHostLocal(url.hostname) || this.hostLocalNames.has(url.hostname);
      return new Reply(url, isLocal, { ...request, name }, response);
    } catch (error) {
      signal.throwIfAborted();
      throw networkError(name, error);
    }
  }

  /** Adds no default headers, which would break a signature. */
  async raw(options: RawRequest): Promise<Dispatcher.ResponseData> {
    const url = new URL(options.origin);
    const proxy = this.proxyFor(url);
    const route = `${url.protocol} ${proxy ?? 'direct'}`;
    const connected = (name: string, address: string) => isHostLocal(address) && this.hostLocalNames.add(name);
    const dispatcher = this.dispatchers.get(route) ?? dispatcherFor(url, proxy, this.env, this.retryPolicy, connected);
    this.dispatchers.set(route, dispatcher);
    const { stallTimeoutMs: ms } = this.retryPolicy;
    const forwards = proxy !== undefined && isForwarded(url, proxy);
    const request = forwards ? forwarded(options, proxy) : options;
    // undici would otherwise close the connection after each HEAD.
    const response = await dispatcher.request({ ...request, reset: false, headersTimeout: ms, bodyTimeout: ms });
    if (!forwards || response.statusCode !== 407) return response;
    response.body.on('error', () => {}).destroy();
    throw new ProxyRefusal(407);
  }

  async close(): Promise<void> {
    await Promise.all([...this.dispatchers.values()].map((dispatcher) => dispatcher.destroy()));
  }
}

/** Makes undici compile its parser, which it does on its first reply, by giving it one from memory. */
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

/** The request as a forwarding proxy takes it. */
function forwarded(request: RawRequest, proxy: URL): RawRequest {
  const login = proxy.username && proxy.password && { 'proxy-authorization': basicCredentials(proxy) };
  const headers = { host: new URL(request.origin).host, ...login, ...request.headers };
  return { ...request, path: request.origin + request.path, headers };
}

function basicCredentials({ username, password }: URL): string {
  return `Basic ${Buffer.from(percentDecode(`${username}:${password}`)).toString('base64')}`;
}
