/** Sends HTTP requests for all origins, with proxies, redirects and timeouts. It never decodes a body. */

import { type ClientRequest, request as httpRequest, type IncomingMessage, STATUS_CODES } from 'node:http';
import { addAbortSignal } from 'node:stream';
import { setImmediate } from 'node:timers/promises';
import { LRUCache } from 'lru-cache';
import { DcacheError, hasCode } from '../../api/errors.ts';
import { isNetworkSetting, keyOf, type Settings } from '../../api/settings.ts';
import { deadline } from '../../async/waiting.ts';
import type { AllowList } from '../allow-list.ts';
import type { RetryPolicy } from '../retry-policy.ts';
import { ConnectionPool } from './connection-pool.ts';
import { checkedBody, networkError, ProtocolError, ProxyRefusal, statusError, Timeout } from './http-failures.ts';
import { isForwarded, isHostLocal, loginFor, portOf, proxyFor, trustOf, unbracketed } from './http-route.ts';
import type { Response, ThreadRequests } from './thread-request.ts';

/** As many as browsers follow. */
const MAX_REDIRECTS = 20;
const REDIRECT_STATUSES = [301, 302, 303, 307, 308];
/** Browsers take as much. Cookies and security policies can outgrow Node's default of 16 KiB. */
const MAX_HEADER_BYTES = 256 * 1024;
/** An unwanted body up to this size is read to keep its connection; a longer one is cut off. */
const MAX_DRAINED_BYTES = 16 * 1024;
/** Clients expire so that an edited CA file is read again. A dropped one closes its connections as they go idle. */
const CLIENTS = { max: 32, ttl: 5 * 60_000 };

export interface HttpRequest {
  readonly name: string;
  readonly method: string;
  readonly headers?: Readonly<Record<string, string>>;
  readonly signal: AbortSignal;
  readonly via?: ThreadRequests;
}

interface RawRequest extends Omit<HttpRequest, 'name'> {
  /** The path is sent as it is, where a URL would resolve its dots. */
  readonly path: string;
  readonly body?: string;
}

export class Reply {
  redirects: readonly Reply[] = [];

  constructor(
    readonly url: URL,
    readonly isHostLocal: boolean,
    private readonly request: HttpRequest,
    private readonly response: Response,
  ) {}

  get status(): number {
    return this.response.statusCode as number;
  }

  get hasContent(): boolean {
    return this.status === 200 || this.status === 206;
  }

  header(name: string): string | undefined {
    return this.response.headersDistinct[name]?.[0];
  }

  /** The members of a header that is a list, from all its lines, in lower case. */
  list(name: string): string[] {
    return `${this.response.headersDistinct[name] ?? ''}`.toLowerCase().match(/(?:"[^"]*"|[^\s,])+/g) ?? [];
  }

  get headerNames(): string[] {
    return Object.keys(this.response.headersDistinct);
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
    return checkedBody(this.request.name, this.response, this.request.signal);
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
    if (this.request.method === 'HEAD' || (this.contentLength ?? Infinity) <= MAX_DRAINED_BYTES) this.response.resume();
    else this.response.destroy();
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

  close(): void {
    for (const client of this.clients.values()) client.close();
  }
}

export class HttpClient {
  private readonly pools = new Map<string, ConnectionPool>();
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
    const { method, signal, via } = request;
    const name = request.name + this.via(url);
    const headers = {
      'user-agent': 'dcache-p2p',
      accept: '*/*',
      'accept-encoding': 'identity',
      // A cache on the way must ask the origin, or it would hide an overwrite.
      'cache-control': 'no-cache',
      ...loginFor('authorization', url),
      ...request.headers,
    };
    try {
      const response = await this.raw(url, { path: url.pathname + url.search, method, headers, signal, via });
      const isLocal = isHostLocal(url.hostname) || this.hostLocalNames.has(url.hostname);
      return new Reply(url, isLocal, { ...request, name }, response);
    } catch (error) {
      signal.throwIfAborted();
      throw networkError(name, error);
    }
  }

  /** Adds no default headers, which would break a signature. */
  async raw(server: URL, raw: RawRequest): Promise<Response> {
    if (raw.via) {
      const { method, path, headers } = raw;
      return raw.via.send({ settings: this.env, server: server.href, raw: { method, path, headers } }, raw.signal);
    }
    // The requests of one turn leave together, so their replies and all that follows from them come in batches too.
    await setImmediate();
    const { stallTimeoutMs } = this.retryPolicy;
    const proxy = this.proxyFor(server);
    const forwarder = proxy && isForwarded(server, proxy) ? proxy : undefined;
    const to = forwarder ?? server;
    const request = httpRequest({
      agent: this.poolFor(to, forwarder ? undefined : proxy),
      host: unbracketed(to.hostname),
      port: portOf(to),
      method: raw.method,
      path: forwarder ? server.origin + raw.path : raw.path,
      headers: { host: server.host, ...(forwarder && loginFor('proxy-authorization', forwarder)), ...raw.headers },
      maxHeaderSize: MAX_HEADER_BYTES,
    }).end(raw.body);
    try {
      const answered = responseTo(request, stallTimeoutMs);
      const response = await deadline(answered, stallTimeoutMs, () => new Timeout('HEADERS'), raw.signal);
      if (forwarder && response.statusCode === 407) throw new ProxyRefusal(407);
      return raw.method === 'HEAD' ? response : addAbortSignal(raw.signal, response);
    } catch (error) {
      request.destroy();
      // A server may have dropped every kept connection, and to find that out must not use up the retries.
      if (request.reusedSocket && hasCode(error, 'ECONNRESET', 'EPIPE')) return this.raw(server, raw);
      throw error;
    }
  }

  close(): void {
    for (const pool of this.pools.values()) pool.destroy();
  }

  private poolFor({ protocol }: URL, tunnel: URL | undefined): ConnectionPool {
    const key = `${protocol} ${tunnel}`;
    const pool =
      this.pools.get(key) ??
      new ConnectionPool({
        protocol,
        tunnel,
        // Plain HTTP does not wait for CA certificates to be parsed.
        secureContext: [protocol, tunnel?.protocol].includes('https:') ? trustOf(this.env) : undefined,
        retryPolicy: this.retryPolicy,
        connected: (name, address) => isHostLocal(address) && this.hostLocalNames.add(name),
      });
    this.pools.set(key, pool);
    return pool;
  }
}

/** The response's body fails if the server is silent for `stallTimeoutMs`. */
function responseTo(request: ClientRequest, stallTimeoutMs: number): Promise<IncomingMessage> {
  return new Promise((resolve, reject) => {
    request.on('error', reject).on('upgrade', (_, socket) => {
      socket.destroy();
      reject(new ProtocolError('the server switched to another protocol'));
    });
    request.on('response', (response) => {
      // Node would take a reset for the end of a body that has no length.
      request.on('error', (error) => response.complete || response.destroy(error));
      // While bytes are waiting to be read, the silence is not the origin's.
      response.setTimeout(stallTimeoutMs, () =>
        response.readableLength > 0 ? response.setTimeout(stallTimeoutMs) : response.destroy(new Timeout('BODY')),
      );
      // A body that nobody reads may fail too.
      resolve(response.on('error', () => {}));
    });
  });
}
