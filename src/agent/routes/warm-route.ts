/** Has other nodes take and unpack resources before a job needs them, and does the same when another node asks. */
import { lookup } from 'node:dns/promises';
import pMap from 'p-map';
import { DcacheError } from '../../api/errors.ts';
import { redact } from '../../api/redact.ts';
import type { WarmReply, WarmRequest } from '../../api/socket-api.ts';
import { unlessAborted } from '../../async/waiting.ts';
import { formatAddress, type Peer, parseAddress } from '../../cluster/address.ts';
import { Step } from '../../fetch/activity.ts';
import { fetchResource } from '../../fetch/pipeline.ts';
import { CONCURRENT_RESOURCES } from '../../fetch/request-limits.ts';
import { isReplicated } from '../../scheduler/keys.ts';
import type { TakeRequest } from '../../scheduler/scheduler-messages.ts';
import { contentOf } from '../../store/entries/catalog.ts';
import type { Entry } from '../../store/entries/entry.ts';
import type { PinSet } from '../../store/retention/pins.ts';
import { eachResource } from './each-resource.ts';
import type { Call, Services } from './socket-server.ts';
import { byAddress } from './status-route.ts';

/** This node reads first, since the others are never told the URI. */
export async function warmAll(request: WarmRequest, call: Call): Promise<WarmReply> {
  const { swarm } = call.services;
  await unlessAborted(swarm.joined(), call.signal);
  const nodes = await chooseNodes(request.nodes, swarm.members());
  const failures = new Map<Peer, DcacheError>();
  await eachResource(request, call, async (context) => {
    const { resource, step, signal } = context;
    const { entry, parts } = await fetchResource({ ...context, bytesOnly: true });
    const unpack = parts ? 'pack' : resource.kind === 'archive' ? 'archive' : undefined;
    step.enter('others');
    const sendToAll = (take: TakeRequest) =>
      Promise.all(
        nodes.map(async (node) => {
          const failure = failures.has(node) ? undefined : await swarm.requestTake(node, take);
          if (!failure || failures.has(node)) return;
          failures.set(node, new DcacheError(failure.code, `cannot take ${redact(resource.uri)}: ${failure.message}`));
        }),
      );
    // The pack goes last, since a node that got it first would fetch the large files without their keys.
    const send = (take: TakeRequest) => unlessAborted(sendToAll(take), signal);
    const takes = (parts ?? []).map((part) => takeRequestFor(part));
    await pMap(takes, send, { concurrency: CONCURRENT_RESOURCES, signal });
    await send(takeRequestFor(entry, unpack));
  });
  return {
    nodes: nodes.map((node) => ({
      id: node.id,
      address: swarm.network ? formatAddress(node) : 'this node',
      ok: !failures.has(node),
      error: failures.get(node)?.toJSON(),
    })),
  };
}

export async function handleTake(
  { content: { cid, sizeBytes }, unpack }: TakeRequest,
  pins: PinSet,
  services: Services,
  signal: AbortSignal,
): Promise<Entry> {
  const uri = `cid:${cid}`;
  const kind = unpack === 'archive' ? unpack : 'file';
  const resource = { uri, cid, sizeBytes, name: cid, kind, directory: unpack === 'pack' } as const;
  const step = new Step(uri);
  return (await fetchResource({ resource, services, pins, step, signal, settings: {}, maxAgeMs: 0 })).entry;
}

function takeRequestFor(entry: Entry, unpack?: TakeRequest['unpack']): TakeRequest {
  return { content: contentOf(entry), keys: entry.keys.filter(isReplicated), unpack };
}

async function chooseNodes(names: readonly string[] | undefined, members: readonly Peer[]): Promise<Peer[]> {
  const chosen = names ? (await Promise.all(names.map((name) => membersNamed(name, members)))).flat() : members;
  return [...new Set(chosen)].sort(byAddress);
}

/** A host with no port stands for every agent on it. */
async function membersNamed(name: string, members: readonly Peer[]): Promise<Peer[]> {
  const byId = members.filter(({ id }) => id === name);
  if (byId.length > 0) return byId;
  const wanted = parseAddress(name);
  const resolved = await lookup(wanted.host, { all: true }).catch(() => []);
  const hosts = [wanted.host, ...resolved.map(({ address }) => address)];
  const anyPort = !name.endsWith(`:${wanted.port}`);
  const matches = members.filter(({ host, port }) => hosts.includes(host) && (anyPort || port === wanted.port));
  if (matches.length > 0) return matches;
  throw new DcacheError('NOT_FOUND', `no live member of the cluster is at ${name}; "dcache-p2p status" lists them`);
}
