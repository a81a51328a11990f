/** Has other nodes take and unpack resources before a job needs them, and does the same when another node asks. */
import { lookup } from 'node:dns/promises';
import type { WarmReply, WarmRequest } from '../model/api.ts';
import { DcacheError } from '../model/errors.ts';
import { redact } from '../model/redact.ts';
import { unlessAborted } from '../model/waiting.ts';
import { formatAddress, type Peer, parseAddress } from '../net/address.ts';
import type { Errand } from '../net/member-requests.ts';
import { contentOf } from '../store/catalog.ts';
import type { Entry } from '../store/entry.ts';
import { isCidKey } from '../swarm/keys.ts';
import { Step } from './activity.ts';
import { eachResource } from './each-resource.ts';
import { byAddress } from './reports.ts';
import type { Services } from './services.ts';
import type { Call } from './socket-server.ts';

/** This node reads first, since the others are never told the URI. */
export async function warmAll(
  request: WarmRequest,
  call: Call,
  { versions, pipeline, swarm }: Services,
): Promise<WarmReply> {
  await unlessAborted(swarm.joined(), call.signal);
  const nodes = await chooseNodes(request.nodes, swarm.members());
  const failures = new Map<Peer, DcacheError>();
  await eachResource(request, call, versions, async (resource, caller) => {
    const { entry, parts } = await pipeline.fetch(resource, { ...caller, bytesOnly: true });
    const unpack = parts ? 'pack' : resource.kind === 'archive' ? 'archive' : undefined;
    const errands = [errandFor(entry, unpack), ...(parts ?? []).map((part) => errandFor(part))];
    caller.step.enter('others');
    const send = async (node: Peer, errand: Errand) => {
      const code = await swarm.sendErrand(node, errand);
      if (!code || failures.has(node)) return;
      failures.set(
        node,
        new DcacheError(code, `${redact(resource.uri)} failed with ${code}; that agent's log says why`),
      );
    };
    await unlessAborted(
      Promise.all(nodes.flatMap((node) => errands.map((errand) => send(node, errand)))),
      caller.signal,
    );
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

export async function runErrand(
  { content, keys, unpack }: Errand,
  { pipeline, store }: Services,
  signal: AbortSignal,
): Promise<void> {
  const { cid } = content;
  const uri = `cid:${cid}`;
  const resource = {
    uri,
    cid,
    name: cid,
    kind: unpack === 'archive' ? unpack : 'file',
    directory: unpack === 'pack',
  } as const;
  const hold = store.pins.hold();
  try {
    const caller = { hold, step: new Step(uri), settings: {}, maxAgeMs: 0, signal };
    const { entry } = await pipeline.fetch(resource, caller);
    for (const key of keys) if (!isCidKey(key)) store.catalog.addKey(entry, key);
  } finally {
    hold.release();
  }
}

function errandFor(entry: Entry, unpack?: Errand['unpack']): Errand {
  return { content: contentOf(entry), keys: entry.keys, unpack };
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
  const hosts = [
    wanted.host,
    ...(await lookup(wanted.host, { all: true }).catch(() => [])).map(({ address }) => address),
  ];
  const anyPort = !name.endsWith(`:${wanted.port}`);
  const matches = members.filter(({ host, port }) => hosts.includes(host) && (anyPort || port === wanted.port));
  if (matches.length > 0) return matches;
  throw new DcacheError('NOT_FOUND', `no live member of the cluster is at ${name}; "dcache-p2p status" lists them`);
}
