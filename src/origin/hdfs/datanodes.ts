/** Reads from DataNodes, and avoids those that failed, since a NameNode offers a dead one for ten minutes. */

import { lookup } from 'node:dns/promises';
import * as v from 'valibot';
import { hasCode, messageOf } from '../../api/errors.ts';
import { portOf } from '../network/http-route.ts';
import type { ThreadRequests } from '../network/thread-request.ts';
import { TransientError } from '../retry-policy.ts';
import type { WebHdfs } from './webhdfs.ts';

const DataNode = v.object({
  hostName: v.string(),
  ipAddr: v.string(),
  xferPort: v.number(),
  infoPort: v.optional(v.number()),
  infoSecurePort: v.optional(v.number()),
});
type DataNode = v.InferOutput<typeof DataNode>;
const LocationsReply = v.object({
  LocatedBlocks: v.object({ locatedBlocks: v.array(v.object({ locations: v.array(DataNode) })) }),
});

export class DataNodes {
  /** Each is IP or IP:PORT. A NameNode redirects to a host name, but ignores one in excludedatanodes. */
  private readonly excluded = new Set<string>();

  constructor(private readonly session: WebHdfs) {}

  /** Makes one attempt at the bytes from `start` up to `end`. */
  async open(
    path: string,
    start: number,
    end: number,
    signal: AbortSignal,
    via?: ThreadRequests,
  ): Promise<AsyncIterable<Uint8Array>> {
    const query: Record<string, string> = { op: 'OPEN', offset: `${start}`, length: `${end - start}` };
    if (this.excluded.size > 0) query.excludedatanodes = [...this.excluded].join();
    const redirect = await this.session.ask(path, query, signal).catch((error) => {
      // Every replica may have been excluded, so the next attempt allows them all again.
      this.excluded.clear();
      throw error;
    });
    const dataNode = redirect.location();
    if (dataNode === undefined) return redirect.body();
    const failed = async (error: unknown): Promise<never> => {
      if (!hasCode(error, 'ORIGIN_DOWN', 'TIMEOUT')) throw error;
      const replicas = await this.replicasAt(path, start, signal);
      for (const address of await addressesOf(dataNode, replicas)) this.excluded.add(address);
      // A timeout is retried only once, so it is reported as ORIGIN_DOWN while a replica is untried.
      const isLast = replicas.every((replica) => this.excluded.has(addressOf(replica)));
      throw isLast && error instanceof TransientError ? error : new TransientError('ORIGIN_DOWN', messageOf(error));
    };
    const name = `${this.session.nameOf(path)} at the DataNode ${dataNode.host}`;
    const reply = await this.session.follow(redirect, name, signal, via).catch(failed);
    return (async function* () {
      try {
        yield* reply.body();
      } catch (error) {
        await failed(error);
      }
    })();
  }

  /** Hadoop's own client uses this operation. A gateway may not pass it on, and then no replica is known. */
  private async replicasAt(path: string, offset: number, signal: AbortSignal): Promise<DataNode[]> {
    const query = { op: 'GET_BLOCK_LOCATIONS', offset: `${offset}`, length: '1' };
    const reply = await this.session.json(path, query, LocationsReply, signal).catch(() => signal.throwIfAborted());
    return reply?.LocatedBlocks.locatedBlocks.flatMap(({ locations }) => locations) ?? [];
  }
}

function addressOf({ ipAddr, xferPort }: DataNode): string {
  return `${ipAddr}:${xferPort}`;
}

/** Prefers the NameNode's address to DNS, since this host may resolve the name differently, or not at all. */
async function addressesOf(url: URL, replicas: readonly DataNode[]): Promise<string[]> {
  const replica = replicas.find(
    ({ hostName, infoPort, infoSecurePort }) =>
      hostName.toLowerCase() === url.hostname && [infoPort, infoSecurePort].includes(portOf(url)),
  );
  if (replica) return [addressOf(replica)];
  // A NameNode takes whatever follows a colon for a port, so it cannot be given an IPv6 address.
  const found = await lookup(url.hostname, { all: true, family: 4 }).catch(() => []);
  return found.map(({ address }) => address);
}
