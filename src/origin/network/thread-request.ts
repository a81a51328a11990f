/**
 * Has another thread make a range's requests. Everything that decides, such as redirects, signatures, versions and retries,
 * stays here, and sees an ordinary response. Only once the reply has been accepted does that thread store its body.
 */
import type { IncomingMessage } from 'node:http';
import { addAbortSignal, Readable } from 'node:stream';
import type { Settings } from '../../api/settings.ts';
import { unlessAborted } from '../../async/waiting.ts';
import type { Chunk } from '../../content/block.ts';

type Head = Pick<IncomingMessage, 'statusCode' | 'headers' | 'headersDistinct'>;
export type Response = Head & Readable;

export interface ThreadRequest {
  readonly settings: Settings;
  readonly server: string;
  readonly raw: { readonly method: string; readonly path: string; readonly headers?: Readonly<Record<string, string>> };
}

/** Where in the file a body belongs. It starts at a block's edge. */
export interface Span {
  readonly start: number;
  readonly end: number;
}

/** Resolves once the body is wanted. A body that has no span is passed on as bytes. */
export type Begin = (head: Head) => Promise<Span | undefined>;
/** Resolves once another chunk is wanted. */
export type OnChunk = (chunk: Chunk) => Promise<void> | undefined;
/** Makes the request on another thread, and resolves after the body's last chunk. */
export type Offload = (request: ThreadRequest, begin: Begin, onChunk: OnChunk, signal: AbortSignal) => Promise<void>;

/** The requests of one attempt at a range, of which all but the last are redirected or refused. */
export class ThreadRequests {
  private latest: ThreadBody | undefined;

  constructor(private readonly offload: Offload) {}

  send(request: ThreadRequest, signal: AbortSignal): Promise<Response> {
    const body = addAbortSignal(signal, new ThreadBody());
    this.latest = body;
    const answered = new Promise<Response>((resolve, reject) => {
      const begin: Begin = async (head) => {
        resolve(Object.assign(body, head));
        await body.untilWanted();
        return body.span;
      };
      // A body that nobody reads may fail too.
      body.on('error', reject);
      this.offload(request, begin, (chunk) => body.add(chunk), body.unwanted.signal).then(
        () => body.push(null),
        (error) => body.destroy(error),
      );
    });
    return unlessAborted(answered, signal);
  }

  /** Call this before the last response's body is read. Its chunks then stand for what was stored. */
  storeBody(span: Span): void {
    if (this.latest) this.latest.span = span;
  }
}

class ThreadBody extends Readable {
  readonly unwanted = new AbortController();
  span: Span | undefined;
  private wanted = Promise.withResolvers<void>();
  private isFull = false;

  constructor() {
    super({ objectMode: true });
  }

  untilWanted(): Promise<void> {
    return this.wanted.promise;
  }

  add(chunk: Chunk): Promise<void> | undefined {
    if (this.push(chunk) || this.destroyed) return undefined;
    if (!this.isFull) this.wanted = Promise.withResolvers();
    this.isFull = true;
    return this.untilWanted();
  }

  override _read(): void {
    this.isFull = false;
    this.wanted.resolve();
  }

  override _destroy(error: Error | null, done: (error: Error | null) => void): void {
    this.unwanted.abort('the body is no longer wanted');
    this.wanted.resolve();
    done(error);
  }
}
