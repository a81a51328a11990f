/** From a URI to a verified file in the cache: ask the origin for the version, then take the bytes from wherever. */
import { basename } from 'node:path';
import { canonicalCid } from '../content/manifest.ts';
import type { Fetched } from '../model/api.ts';
import { DcacheError, hasCode } from '../model/errors.ts';
import { redact } from '../model/redact.ts';
import { cidOfUri, fileNameOf, type Resource } from '../model/resource.ts';
import { SharedCalls } from '../model/shared-call.ts';
import { unlessAborted } from '../model/waiting.ts';
import type { OriginResource } from '../origin/origin.ts';
import type { Origins } from '../origin/origins.ts';
import type { Entry } from '../store/entry.ts';
import type { Hold } from '../store/pins.ts';
import type { Store } from '../store/store.ts';
import { keyOf } from '../swarm/keys.ts';
import type { Swarm } from '../swarm/swarm.ts';
import type { Wanted } from '../swarm/transfer.ts';
import type { Step } from './activity.ts';

/** A file that changes during this many reads in a row is being written to, and waiting would be a hang. */
const MAX_VERSIONS_TRIED = 3;

/** One resource's request. */
export interface Caller {
  readonly hold: Hold;
  readonly step: Step;
  readonly signal: AbortSignal;
}

export class Pipeline {
  private readonly probes = new SharedCalls<OriginResource>();

  constructor(
    private readonly origins: Origins,
    private readonly store: Store,
    private readonly swarm: Swarm,
    private readonly stopping: AbortSignal,
  ) {}

  async fetch(resource: Resource, caller: Caller): Promise<Fetched> {
    const { uri, name } = resource;
    const fileName = (cidOfUri(uri) === undefined && fileNameOf(uri)) || basename(name);
    for (let attempt = 1; ; attempt++) {
      try {
        const entry = await this.obtain(await this.identify(uri, fileName, caller), caller);
        this.store.catalog.addUri(entry, redact(uri));
        const { cid, sizeBytes } = entry;
        const path = this.store.files.pathOf(entry, fileName);
        return { uri: redact(uri), name, path, kind: 'file', cid, sizeBytes, ...provenance(caller.step) };
      } catch (error) {
        if (!hasCode(error, 'CHANGED') || attempt === MAX_VERSIONS_TRIED) throw error;
        caller.step.transfers.clear();
      }
    }
  }

  /** Finds the key of what the URI names now. */
  private async identify(uri: string, fileName: string, { step, signal }: Caller): Promise<Wanted> {
    const label = redact(uri);
    const cidText = cidOfUri(uri);
    if (cidText !== undefined) {
      const cid = canonicalCid(cidText);
      if (!cid) throw new DcacheError('USAGE', `${label} does not hold a valid CID`);
      return { key: cid, label, fileName };
    }
    step.waitingFor = 'the origin';
    const probe = this.probes.join(uri, () => this.origins.probe(uri, this.stopping));
    const origin = await unlessAborted(probe, signal);
    if (origin.type === 'directory') throw new DcacheError('USAGE', `${label} is a directory`);
    const version =
      origin.version ?? (await unlessAborted(this.swarm.standInVersion(keyOf(origin.identity, '')), signal));
    return { key: keyOf(origin.identity, version), label, fileName, origin };
  }

  private async obtain(wanted: Wanted, { hold, step, signal }: Caller): Promise<Entry> {
    step.waitingFor = 'a check of the cached copy';
    const cached = await unlessAborted(this.store.files.find(wanted.key, hold), signal);
    if (cached) return cached;
    step.waitingFor = this.swarm.hasJoined ? 'its bytes' : 'the agent to join the cluster';
    const transfer = this.swarm.transfer(wanted);
    step.transfers.add(transfer);
    return transfer.wait(hold, signal);
  }
}

function provenance({ transfers }: Step): Pick<Fetched, 'source' | 'bytesFrom'> {
  const bytesFrom: Record<string, number> = {};
  for (const [from, bytes] of [...transfers].flatMap((transfer) => Object.entries(transfer.bytesFrom))) {
    bytesFrom[from] = (bytesFrom[from] ?? 0) + bytes;
  }
  return { source: 'origin' in bytesFrom ? 'origin' : transfers.size > 0 ? 'peers' : 'cache', bytesFrom };
}
