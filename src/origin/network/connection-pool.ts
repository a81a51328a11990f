/** Opens and keeps the connections of one route: directly or through a proxy's tunnel, with or without TLS. */

import { once } from 'node:events';
import { Agent, type ClientRequestArgs, request } from 'node:http';
import { isIP, type Socket } from 'node:net';
import { connect as connectTls, type SecureContext } from 'node:tls';
import { callbackify } from 'node:util';
import { percentDecode } from '../../api/percent.ts';
import { boundedMap } from '../../async/bounded-map.ts';
import type { RetryPolicy } from '../retry-policy.ts';
import { connectTo } from './happy-eyeballs.ts';
import { ProtocolError, ProxyRefusal, Timeout } from './http-failures.ts';
import { bare, loginFor, portOf, unbracketed } from './http-route.ts';
import { SOCKET_OPTIONS } from './origin-socket.ts';

/** Servers commonly close a connection that has been idle for five seconds. */
const KEEP_IDLE_MS = 4000;
const SOCKS_PORT = 1080;
const ALPNProtocols = ['http/1.1'];
const MAX_TLS_SESSIONS = 256;

export interface Route {
  /** The scheme of the servers at its far end. */
  readonly protocol: string;
  readonly tunnel: URL | undefined;
  readonly secureContext: SecureContext | undefined;
  readonly retryPolicy: RetryPolicy;
  /** This is told which address each name resolved to. */
  connected(host: string, address: string): void;
}

export class ConnectionPool extends Agent {
  /** Each server's last TLS session, which makes the next handshake with it cheaper. */
  private readonly sessions = boundedMap<string, Buffer>(MAX_TLS_SESSIONS);

  constructor(private readonly route: Route) {
    super({ keepAlive: true, timeout: KEEP_IDLE_MS });
  }

  override createConnection({ host, port }: ClientRequestArgs, done?: (error: Error | null, socket: Socket) => void) {
    if (done) callbackify(() => this.open(`${host}`, Number(port)))(done);
    return undefined;
  }

  private async open(host: string, port: number): Promise<Socket> {
    const { protocol, tunnel } = this.route;
    const url = new URL(`${protocol}//${isIP(host) === 6 ? `[${host}]` : host}:${port}`);
    return this.secure(url, await (tunnel ? this.tunnelTo(url, tunnel) : this.connect(url.hostname, port)));
  }

  private async connect(hostname: string, port: number): Promise<Socket> {
    const socket = await connectTo(unbracketed(hostname), port, this.route.retryPolicy.connectTimeoutMs);
    this.route.connected(hostname, socket.remoteAddress ?? '');
    return socket;
  }

  private async secure(url: URL, socket: Socket): Promise<Socket> {
    if (url.protocol !== 'https:') return socket;
    const { secureContext, retryPolicy } = this.route;
    const host = bare(url.hostname);
    const servername = isIP(host) ? undefined : host;
    const session = this.sessions.get(url.host);
    const secured = connectTls({ ...SOCKET_OPTIONS, socket, host, servername, secureContext, session, ALPNProtocols });
    secured.on('session', (session) => this.sessions.set(url.host, session));
    const timer = setTimeout(() => secured.destroy(new Timeout('CONNECT')), retryPolicy.connectTimeoutMs);
    await once(secured, 'secureConnect').finally(() => clearTimeout(timer));
    return secured;
  }

  private async tunnelTo(url: URL, proxy: URL): Promise<Socket> {
    const { stallTimeoutMs } = this.route.retryPolicy;
    if (proxy.protocol.startsWith('socks')) {
      const { SocksClient } = await import('socks');
      const port = Number(proxy.port || SOCKS_PORT);
      const login = { userId: percentDecode(proxy.username), password: percentDecode(proxy.password) };
      const { socket } = await SocksClient.createConnection({
        command: 'connect',
        proxy: { type: 5, host: bare(proxy.hostname), port, ...login },
        destination: { host: unbracketed(url.hostname), port: portOf(url) },
        existing_socket: await this.connect(proxy.hostname, port),
        timeout: stallTimeoutMs,
      }).catch(({ message }) => Promise.reject(new ProtocolError(message)));
      return socket;
    }
    const socket = await this.secure(proxy, await this.connect(proxy.hostname, portOf(proxy)));
    const path = `${url.hostname}:${portOf(url)}`;
    const headers = { host: path, connection: 'keep-alive', ...loginFor('proxy-authorization', proxy) };
    const asking = request({ method: 'CONNECT', path, headers, createConnection: () => socket }).end();
    const timer = setTimeout(() => asking.destroy(new Timeout('HEADERS')), stallTimeoutMs);
    const [{ statusCode }] = await once(asking, 'connect').finally(() => clearTimeout(timer));
    if (statusCode === 200) return socket;
    socket.destroy();
    throw new ProxyRefusal(statusCode);
  }
}
