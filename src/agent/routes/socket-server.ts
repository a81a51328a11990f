/** Serves HTTP and JSON on the agent's Unix socket. */
import { setMaxListeners } from 'node:events';
import { chmod, chown, lstat, mkdir, rm } from 'node:fs/promises';
import { createServer, type IncomingMessage, type Server, type ServerResponse } from 'node:http';
import type { Socket } from 'node:net';
import { basename, dirname } from 'node:path';
import * as v from 'valibot';
import { checked } from '../../api/checked.ts';
import { classify, DcacheError, messageOf } from '../../api/errors.ts';
import { JSON_LINES } from '../../api/socket-api.ts';
import { Activity } from '../../fetch/activity.ts';
import type { FetchServices } from '../../fetch/obtain.ts';
import { isListening, listenUnix } from '../../os/unix-socket.ts';
import { letGroupPass } from '../../store/access-policy.ts';
import type { PinSet } from '../../store/retention/pins.ts';
import type { AgentConfig } from '../agent-config.ts';

const PROGRESS_MS = 250;
/** Room for the most resources that a request may name, each with a long signed URL. */
const MAX_BODY_BYTES = 32 * 1024 * 1024;
const MAX_CONNECTIONS = 8192;
/** Maps an error's exit status to an HTTP status. */
const HTTP_STATUS: Record<number, number> = { 64: 400, 65: 422, 66: 404, 69: 503, 73: 507, 75: 503, 77: 403 };

/** The parts of an agent that requests are served from. */
export interface Services extends FetchServices {
  readonly config: AgentConfig;
  readonly env: NodeJS.ProcessEnv;
}

export interface Call {
  readonly services: Services;
  /** Lasts until the connection's next request or its end, which gives the client time to make its links. */
  readonly pins: PinSet;
  readonly activity: Activity;
  /** Aborts when the client goes, or the request has failed. */
  readonly signal: AbortSignal;
  body<T>(schema: v.GenericSchema<unknown, T>): T;
}

/** What lasts from one of a connection's requests to the next. */
interface Client {
  pins?: PinSet;
  /** The controller of a request that succeeded is reused, since a new one would add a tenth to the cost of a hit. */
  spare?: AbortController;
}

/** By method and path, as in "GET /v1/status". */
export type Routes = Record<string, (call: Call) => object | Promise<object>>;

export class SocketServer {
  private readonly servers: Server[] = [];
  private readonly clients = new Map<Socket, Client>();
  private lastActiveAtMs = performance.now();

  constructor(
    private readonly routes: Routes,
    private readonly services: Services,
  ) {}

  get idleMs(): number {
    return this.clients.size > 0 ? 0 : performance.now() - this.lastActiveAtMs;
  }

  /** Connecting needs write permission, which the agent's umask withholds from others until the mode is set. */
  async listen(path: string, gid: number | undefined): Promise<void> {
    try {
      await mkdir(dirname(path), { recursive: true, mode: 0o700 });
      const existing = await lstat(path).catch(() => undefined);
      if (existing && !existing.isSocket()) throw new Error('something that is not a socket has that name');
      if (await isListening(path)) throw new Error('another agent is listening there');
      await rm(path, { force: true });
      await listenUnix(this.addServer(), path);
      if (gid !== undefined)
        await Promise.all([chown(path, -1, gid), letGroupPass(dirname(path), gid, basename(path))]);
      await chmod(path, gid === undefined ? 0o600 : 0o660);
    } catch (cause) {
      throw new DcacheError('CONFIG', `cannot use the socket ${path}: ${messageOf(cause)}`, { cause });
    }
  }

  close(): void {
    for (const server of this.servers) server.close().closeAllConnections();
  }

  private addServer(): Server {
    const server = createServer({ keepAliveTimeout: 0 }, (request, response) => void this.handle(request, response));
    server.maxConnections = MAX_CONNECTIONS;
    server.on('connection', (socket) => {
      this.clients.set(socket, {});
      socket.once('close', () => {
        this.clients.get(socket)?.pins?.release();
        this.clients.delete(socket);
        this.lastActiveAtMs = performance.now();
      });
    });
    this.servers.push(server);
    return server;
  }

  private async handle(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const client = this.clients.get(request.socket) ?? {};
    const { services } = this;
    const pins = services.store.pin();
    const ended = client.spare ?? newController();
    client.spare = undefined;
    const abort = () => ended.abort(CLIENT_GONE);
    response.on('close', abort);
    const activity = new Activity();
    const streams = request.headers.accept === JSON_LINES;
    response.setHeader('content-type', streams ? JSON_LINES : 'application/json');
    const report = () => response.writableNeedDrain || response.write(lineOf({ progress: activity.progress() }));
    const ticker = streams ? setInterval(report, PROGRESS_MS) : undefined;
    try {
      const text = await readBody(request);
      // The old pins end in the same tick in which the route begins, so that a lease can take over with no gap.
      client.pins?.release();
      client.pins = pins;
      if (!this.clients.has(request.socket)) throw CLIENT_GONE;
      const route = this.routes[`${request.method} ${request.url}`];
      if (!route) throw new DcacheError('USAGE', `the agent has no ${request.method} ${request.url}`);
      const body: Call['body'] = (schema) => checked(schema, checked(JSON_TEXT, text || '{}', 'request'), 'request');
      const reply = await route({ services, pins, activity, signal: ended.signal, body });
      response.off('close', abort).end(lineOf(reply));
      client.spare = ended;
    } catch (cause) {
      pins.release();
      if (ended.signal.aborted || request.socket.destroyed) return;
      const error = classify(cause);
      services.totals.failed(error);
      if (!response.headersSent) response.statusCode = HTTP_STATUS[error.exitStatus] ?? 500;
      response.end(lineOf({ error }));
    } finally {
      clearInterval(ticker);
    }
  }
}

const UTF8 = new TextDecoder();
const JSON_TEXT = v.pipe(v.string(), v.parseJson(undefined, 'expected JSON'));
const CLIENT_GONE = new DcacheError('TIMEOUT', 'the client has gone');

function lineOf(value: object): string {
  return `${JSON.stringify(value)}\n`;
}

function newController(): AbortController {
  const controller = new AbortController();
  setMaxListeners(0, controller.signal); // Each of a request's resources listens.
  return controller;
}

/** Listens for events, which costs a fraction of what `stream/consumers` does. */
function readBody(request: IncomingMessage): Promise<string> {
  return new Promise((resolve, reject) => {
    if (request.headers['transfer-encoding'] || Number(request.headers['content-length']) > MAX_BODY_BYTES)
      throw new DcacheError('USAGE', `a request needs a Content-Length of at most ${MAX_BODY_BYTES} bytes`);
    const chunks: Buffer[] = [];
    request.on('data', (chunk) => chunks.push(chunk)).on('error', reject);
    request.on('end', () => resolve(UTF8.decode(Buffer.concat(chunks))));
  });
}
