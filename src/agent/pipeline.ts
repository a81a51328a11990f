/**
 * The fetch of one resource, in the order in which it happens: ask the origin for the version, look in the cache, else
 * join the swarm's one transfer, and give the bytes a path. Directories and CIDs, further down, use the same steps.
 */
import { open } from 'node:fs/promises';
import { basename } from 'node:path';
import { fitsOneBlock } from '../content/block.ts';
import { canonicalCid } from '../content/manifest.ts';
import { readStoredEntries } from '../materialize/pack.ts';
import type { TreeSpec, Trees } from '../materialize/trees.ts';
import { classify, DcacheError, hasCode } from '../model/errors.ts';
import { inTurns } from '../model/in-turns.ts';
import { encodePath } from '../model/percent.ts';
import { redact } from '../model/redact.ts';
import { cidOfUri, fileNameOf, type Resource } from '../model/resource.ts';
import { unlessAborted } from '../model/waiting.ts';
import type { OriginDirectory, OriginFile, OriginResource } from '../origin/origin.ts';
import { contentOf } from '../store/catalog.ts';
import type { Entry } from '../store/entry.ts';
import type { Hold } from '../store/pins.ts';
import type { Store } from '../store/store.ts';
import { keyOf, oneTimeKeyOf } from '../swarm/keys.ts';
import type { Swarm } from '../swarm/swarm.ts';
import type { Transfer, Wanted } from '../swarm/transfer.ts';
import type { Step } from './activity.ts';
import { largeFilesOf, packOf } from './packing.ts';
import type { Totals } from './totals.ts';
import type { Turn } from './turns.ts';
import type { Asker, Versions } from './versions.ts';

/** A file that changes during this many reads in a row is being written to, and waiting would be a hang. */
const MAX_VERSIONS_TRIED = 3;
/** Of one directory. Enough to fill the pauses between one file and the next. */
const CONCURRENT_LARGE_FILES = 4;

export interface Caller extends Asker {
  readonly hold: Hold;
  readonly step: Step;
  /** Unset if the request has so few resources that none waits. */
  readonly turn?: Turn;
  /** Nothing is unpacked, as for a lock. */
  readonly bytesOnly?: boolean;
}

/** A resource that is on this node, and pinned. */
export interface Acquired {
  /** The file, or a directory's pack. */
  readonly entry: Entry;
  /** A directory's large files. Unset for a file. */
  readonly parts?: readonly Entry[];
  /** What the origin said, if it was asked. */
  readonly origin?: OriginResource;
  /** What a link should point at. */
  readonly path: string;
}

export class Pipeline {
  constructor(
    private readonly versions: Versions,
    private readonly store: Store,
    private readonly swarm: Swarm,
    private readonly trees: Trees,
    private readonly totals: Totals,
  ) {}

  async fetch(resource: Resource, caller: Caller): Promise<Acquired> {
    try {
      const acquired = await this.fetchCurrent(resource, caller);
      this.totals.fetched(caller.step, contentOf(acquired.entry));
      return acquired;
    } catch (error) {
      this.totals.unfinished(caller.step, classify(error).code);
      throw error;
    }
  }

  /** Starts again if the origin changes under a read. */
  private async fetchCurrent(resource: Resource, caller: Caller): Promise<Acquired> {
    for (let attempt = 1; ; attempt++) {
      try {
        return await this.fetchOnce(resource, attempt === 1 ? caller : { ...caller, maxAgeMs: 0 });
      } catch (error) {
        const trustedTooLong = attempt === 1 && caller.maxAgeMs > 0 && hasCode(error, 'DIGEST_MISMATCH');
        if (!(hasCode(error, 'CHANGED') || trustedTooLong) || attempt === MAX_VERSIONS_TRIED) throw error;
        caller.step.transfers.clear();
      }
    }
  }

  private async fetchOnce(resource: Resource, caller: Caller): Promise<Acquired> {
    const bareCid = cidOfUri(resource.uri);
    if (bareCid === undefined) this.versions.requireAllowed(resource.uri);
    const cid = resource.cid ?? bareCid;
    if (cid !== undefined) {
      try {
        return await this.fromCluster(cid, resource, caller);
      } catch (error) {
        // A lock whose bytes the cluster has lost can still be met by its origin.
        if (!hasCode(error, 'NOT_FOUND') || bareCid !== undefined) throw error;
        if (resource.redacted) throw lostWithoutSecrets(resource);
        caller.step.transfers.clear();
      }
    }
    caller.step.enter('version');
    const origin = await this.versions.current(resource.uri, caller);
    if (!resource.cid && resource.version !== undefined && resource.version !== origin.version)
      throw changedSinceLocked(resource);
    return origin.type === 'file'
      ? this.fileFromOrigin(origin, resource, caller)
      : this.directoryFromOrigin(origin, resource, caller);
  }

  private async fileFromOrigin(origin: OriginFile, resource: Resource, caller: Caller): Promise<Acquired> {
    const isSmall = fitsOneBlock(origin.sizeBytes) && resource.kind !== 'archive';
    const source = (isSmall && caller.turn?.yieldAsSmall(origin)) || origin;
    const wanted = { ...namesOf(resource), key: await this.keyFor(origin, caller), origin: source };
    try {
      const entry = await this.obtain(wanted, caller, treeSpec(resource, undefined, caller));
      return { ...(await this.expose(entry, undefined, resource, caller)), origin };
    } catch (error) {
      if (hasCode(error, 'CHANGED')) origin.doubt?.();
      if (hasCode(error, 'BAD_ARCHIVE')) await throwIfChanged(origin, caller.signal);
      // With no length to check it by, a copy that was cut short passes for whole, and only a new read can tell.
      const isDoubtful = origin.sizeBytes === undefined && origin.version !== undefined;
      if (isDoubtful && hasCode(error, 'DIGEST_MISMATCH'))
        return this.fileFromOrigin({ ...origin, version: undefined }, resource, caller);
      throw error;
    }
  }

  /** The key's entry: from the cache, or else by a transfer. */
  private async obtain(wanted: Wanted, caller: Caller, tree?: TreeSpec): Promise<Entry> {
    const { hold, step, signal } = caller;
    step.enter('check');
    signal.throwIfAborted();
    const cached =
      this.store.catalog.byKey(wanted.key) && (await unlessAborted(this.store.files.find(wanted.key, hold), signal));
    if (cached) return cached;
    const resuming = this.store.leftovers.verify(wanted.key);
    if (resuming) await unlessAborted(resuming, signal);
    // Looking took time, in which the transfer that was running may have ended.
    if (this.store.catalog.byKey(wanted.key)) return this.obtain(wanted, caller, tree);
    if (!this.swarm.hasJoined) {
      step.enter('join');
      await unlessAborted(this.swarm.joined(), signal);
      return this.obtain(wanted, caller, tree);
    }
    return this.receive(wanted, caller, tree);
  }

  /** Waits for this node's one transfer of the key, unpacking meanwhile if `tree` asks. */
  private async receive(wanted: Wanted, caller: Caller, tree?: TreeSpec): Promise<Entry> {
    const { hold, step, signal } = caller;
    step.enter('firstBlock');
    const transfer = this.swarm.transfer(wanted);
    step.transfers.add(transfer);
    this.totals.count(transfer);
    transfer.file.begun().then(
      () => step.advance('firstBlock', 'transfer'),
      () => {},
    );
    const unpacked = tree && this.trees.unpackEarly(transfer.file, transfer.result, tree, signal);
    try {
      const arrived = transfer.wait(hold, signal).finally(() => tree && step.advance('transfer', 'unpack'));
      const [entry] = await Promise.all([arrived, unpacked]);
      return entry;
    } catch (error) {
      // The transfer read with another caller's credentials, which may have expired where this caller's have not.
      if (hasCode(error, 'FORBIDDEN') && transfer.wanted.origin !== wanted.origin)
        return this.obtain(wanted, caller, tree);
      if (tree && hasCode(error, 'BAD_ARCHIVE', 'NO_ROOM')) this.disownResultOf(transfer);
      throw error;
    }
  }

  /** Checks the bytes against what was demanded, and only then gives them a path. */
  private async expose(entry: Entry, parts: Acquired['parts'], resource: Resource, caller: Caller): Promise<Acquired> {
    const { label, fileName } = namesOf(resource);
    this.store.catalog.addUri(entry, label);
    if (resource.cid !== undefined && entry.cid !== canonicalCid(resource.cid)) throw changedSinceLocked(resource);
    if (resource.sha256 !== undefined) {
      caller.step.enter('digest');
      const actual = await unlessAborted(this.store.files.sha256Of(entry), caller.signal);
      if (actual !== resource.sha256) throw wrongDigest(resource, actual);
    }
    const tree = treeSpec(resource, parts, caller);
    if (tree) caller.step.enter('unpack');
    return {
      entry,
      parts,
      path: tree ? await this.trees.pathOf(entry, tree, caller.signal) : this.store.files.pathOf(entry, fileName),
    };
  }

  /** Each large file travels by itself, and one pack brings all the rest. */
  private async directoryFromOrigin(directory: OriginDirectory, resource: Resource, caller: Caller): Promise<Acquired> {
    const { label, fileName } = namesOf(resource);
    refuseAsFile(resource);
    const large = await inTurns(
      largeFilesOf(directory),
      CONCURRENT_LARGE_FILES,
      caller.signal,
      async ({ path, file }) => {
        const uri = `${label.replace(/\/$/, '')}/${encodePath(path)}`;
        const key = await this.keyFor(file, caller);
        const entry = await this.obtain({ key, label: uri, fileName: basename(path), origin: file }, caller);
        this.store.catalog.addUri(entry, uri);
        return [path, entry] as const;
      },
    );
    const parts = large.map(([, entry]) => entry);
    const pack = {
      key: await this.keyFor(directory, caller),
      label,
      fileName,
      origin: packOf(directory, new Map(large)),
    };
    const entry = await this.obtain(pack, caller, treeSpec(resource, parts, caller));
    return { ...(await this.expose(entry, parts, resource, caller)), origin: directory };
  }

  /** By CID, which asks the origin nothing. */
  private async fromCluster(cidText: string, resource: Resource, caller: Caller): Promise<Acquired> {
    const key = canonicalCid(cidText);
    if (!key) throw new DcacheError('USAGE', `${JSON.stringify(cidText)} is not a CID`);
    const names = namesOf(resource);
    // A lock says whether it is a directory. A bare CID does not, and its first bytes must.
    const mayBePack = resource.directory ?? resource.cid === undefined;
    const early = resource.kind === 'archive' ? treeSpec(resource, undefined, caller) : undefined;
    const entry = await this.obtain({ key, ...names }, caller, early);
    const stored = mayBePack ? await this.storedFilesOf(entry) : undefined;
    if (stored) refuseAsFile(resource);
    const parts =
      stored &&
      (await inTurns(stored, CONCURRENT_LARGE_FILES, caller.signal, ({ cid, path, sizeBytes }) => {
        // The pack came from a peer, so its words reach no path unchecked.
        const part = { key: canonicalCid(cid) ?? '', label: `${path} in ${names.label}`, fileName: 'part', sizeBytes };
        if (!part.key) throw new DcacheError('BAD_ARCHIVE', `the listing of ${names.label} is damaged`);
        return this.obtain(part, caller);
      }));
    return this.expose(entry, parts, resource, caller);
  }

  private async keyFor({ identity, version }: OriginResource, { signal }: Caller): Promise<string> {
    if (version !== undefined) return keyOf(identity, version);
    return oneTimeKeyOf(identity, await unlessAborted(this.swarm.standInVersion(keyOf(identity, '')), signal));
  }

  /** An archive that cannot be unpacked leaves nothing behind, even if its download gets to finish. */
  private disownResultOf(transfer: Transfer): void {
    transfer.result.then(
      (entry) => this.store.disown(entry),
      () => {},
    );
  }

  private async storedFilesOf(entry: Entry) {
    const file = await open(this.store.files.pathOf(entry));
    return readStoredEntries(file.fd).finally(() => file.close());
  }
}

/** A link's target ends in the URI's own file name, since programs look at the real path's extension. */
function namesOf({ uri, name }: Resource): { label: string; fileName: string } {
  return { label: redact(uri), fileName: (cidOfUri(uri) === undefined && fileNameOf(uri)) || basename(name) };
}

/** Undefined for a resource that is used as the file that it is. */
function treeSpec(resource: Resource, parts: Acquired['parts'], { bytesOnly }: Caller): TreeSpec | undefined {
  if (bytesOnly || (!parts && resource.kind !== 'archive')) return undefined;
  const { label, fileName } = namesOf(resource);
  return { format: parts ? 'pack' : 'archive', name: fileName, label, parts: parts ?? [] };
}

function refuseAsFile({ uri, kind, sha256 }: Resource): void {
  if (sha256) throw new DcacheError('USAGE', `${redact(uri)} is a directory, which has no sha256; lock it instead`);
  if (kind === 'archive')
    throw new DcacheError('BAD_ARCHIVE', `${redact(uri)} is a directory, not an archive; name it in --files`);
}

function wrongDigest({ uri, sha256 }: Resource, actual: string): DcacheError {
  return new DcacheError('DIGEST_MISMATCH', `${redact(uri)} has sha256=${actual}, and not the demanded ${sha256}`);
}

function lostWithoutSecrets({ uri }: Resource): DcacheError {
  const remedy = 'Name its full URI, with the password or query that a lock never holds, beside --lock.';
  return new DcacheError('NOT_FOUND', `the cluster no longer has ${redact(uri)}. ${remedy}`);
}

function changedSinceLocked({ uri }: Resource): DcacheError {
  return new DcacheError(
    'CHANGED_SINCE_LOCKED',
    `${redact(uri)} has changed since it was locked; restore it, or lock the job again`,
  );
}

/** A file that is overwritten in mid-read looks like a damaged archive before its version shows the change. */
async function throwIfChanged(origin: OriginFile, signal: AbortSignal): Promise<void> {
  if (origin.version === undefined || origin.sizeBytes === undefined) return;
  try {
    for await (const _ of origin.read(origin.sizeBytes, signal));
  } catch (error) {
    if (hasCode(error, 'CHANGED')) throw error;
  }
}
