/** The http:// and https:// origin. */

import { DcacheError } from '../model/errors.ts';
import { redact } from '../model/redact.ts';
import { changed, stillChanging } from './failures.ts';
import { HttpClient, type Reply } from './http-client.ts';
import { contentRange, type Description, describe } from './http-version.ts';
import type { OriginFile } from './origin.ts';
import { type Patience, retrying } from './patience.ts';
import { type Piece, remoteFile } from './remote.ts';
import { Settler } from './settle.ts';
import { identityOf, isSigned } from './signed-url.ts';

const UNVERSIONED: Description = {
  version: undefined,
  sizeBytes: undefined,
  validator: undefined,
  joinable: false,
  stampsWrites: false,
};

export class HttpOrigin {
  private readonly client: HttpClient;
  private readonly settler = new Settler();

  constructor(
    env: NodeJS.ProcessEnv,
    private readonly patience: Patience,
  ) {
    this.client = new HttpClient(env, patience);
  }

  async probe(url: URL, signal: AbortSignal): Promise<OriginFile> {
    const name = redact(url.href);
    const identity = identityOf(url);
    const look = () => retrying(this.patience, signal, () => this.look(url, signal));
    const { seen, settled } = await this.settler.settle(identity, signal, look);
    if (!settled && seen.stampsWrites) throw stillChanging(name);
    // With no version, nothing ties the length that was seen to the bytes that will be read.
    const file = settled && seen.version !== undefined ? seen : UNVERSIONED;
    return remoteFile(
      {
        ...file,
        name,
        identity,
        open: (start, signal) => this.open(url, file, start, signal),
        currentVersion: async (signal) => (await this.look(url, signal)).version,
      },
      this.patience,
    );
  }

  close(): Promise<void> {
    return this.client.close();
  }

  /** HEAD comes first, since a server that ignores Range answers any GET with the whole file. */
  private async look(url: URL, signal: AbortSignal): Promise<Description> {
    const ask = async (method: 'GET' | 'HEAD', headers?: Record<string, string>) => {
      const reply = await this.client.follow(url, { name: redact(url.href), method, headers, signal });
      reply.discard();
      return reply;
    };
    // A signature covers the method.
    if (!isSigned(url)) {
      const head = await ask('HEAD');
      // Some frameworks give every HEAD a length of zero, and a GET of a file that is really empty costs nothing.
      if (head.status === 200 && head.contentLength !== 0) return describe(head);
      if (head.status === 429 || head.status === 503) throw head.refusal();
    }
    let reply = await ask('GET', { range: 'bytes=0-0' });
    // An empty file has no first byte.
    if (reply.status === 416) reply = await ask('GET');
    if (reply.status !== 200 && reply.status !== 206) throw reply.refusal();
    return describe(reply);
  }

  private async open(url: URL, file: Description, start: number, signal: AbortSignal): Promise<Piece> {
    const name = redact(url.href);
    // No If-Match: each reply's own validators are checked, which also covers servers that ignore conditions.
    const headers = start > 0 ? { range: `bytes=${start}-` } : undefined;
    const reply = await this.client.follow(url, { name, method: 'GET', headers, signal });
    try {
      return { ...extentOf(reply, file, start, name), body: reply.body() };
    } catch (error) {
      reply.discard();
      throw error;
    }
  }
}

function extentOf(reply: Reply, file: Description, start: number, name: string): Omit<Piece, 'body'> {
  if (reply.status === 416) throw changed(name);
  if (reply.status !== 200 && reply.status !== 206) throw reply.refusal();
  const { validator, sizeBytes } = describe(reply);
  const resized = sizeBytes !== undefined && file.sizeBytes !== undefined && sizeBytes !== file.sizeBytes;
  if (file.validator !== undefined && (validator !== file.validator || resized)) throw changed(name);
  if (reply.status === 200) return { start: 0, end: reply.contentLength };
  const range = contentRange(reply);
  if (range === undefined || range.start > start) {
    throw new DcacheError('ORIGIN_DOWN', `the origin of ${name} sent other bytes than were asked for`);
  }
  return range;
}
