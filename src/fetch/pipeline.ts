/**
 * The fetch of one resource, in the order in which it happens: ask the origin for the version, look in the cache, else
 * join the swarm's one transfer, and give the bytes a path. Directories and CIDs, further down, use the same steps.
 */
import { open } from 'node:fs/promises';
import { basename } from 'node:path';
import { classify, DcacheError, hasCode } from '../api/errors.ts';
import { encodePath } from '../api/percent.ts';
import { redact } from '../api/redact.ts';
import { cidOfUri, fileNameOf, type Resource } from '../api/resource.ts';
import { inTurns } from '../async/in-turns.ts';
import { unlessAborted } from '../async/waiting.ts';
import { fitsOneBlock } from '../content/block.ts';
import { canonicalCid, couldHaveRandomCid } from '../content/manifest.ts';
import { needOfListing, needOfPack } from '../materialize/pack/directory-need.ts';
import { readStoredEntries } from '../materialize/pack/pack.ts';
import type { TreeSpec, Trees } from '../materialize/trees.ts';
import type { OriginDirectory, OriginFile, OriginResource } from '../origin/origin.ts';
import { keyOf, unreplicatedKeyOf } from '../scheduler/keys.ts';
import { contentOf } from '../store/catalog.ts';
import type { Entry } from '../store/entry.ts';
import type { PinSet } from '../store/pins.ts';
import type { DirectoryNeed, Store } from '../store/store.ts';
import type { Swarm } from '../transfer/swarm.ts';
import { type FileRequest, Transfer } from '../transfer/transfer.ts';
import type { Step } from './activity.ts';
import { changedSinceLocked, lacksSecrets, lost, ORIGIN_FAILURES, versionGone } from './lost.ts';
import { largeFilesOf, packOf } from './packing.ts';
import type { Turn } from './request-limits.ts';
import type { Totals } from './totals.ts';
import type { Asker, Versions } from './versions.ts';

/** A file that changes during this many reads in a row is being written to, and waiting would be a hang. */
const MAX_VERSIONS_TRIED = 3;
/** Of one directory. Enough to fill the pauses between one file and the next. */
const CONCURRENT_LARGE_FILES = 4;

export interface Caller extends Asker {
  readonly pins: PinSet;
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
    if (cid === undefined) return this.fromOrigin(resource, caller);
    try {
      return await this.fromCluster(cid, resource, caller);
    } catch (error) {
      if (!hasCode(error, 'NOT_FOUND')) throw error;
      caller.step.transfers.clear();
      return this.afterLoss(classify(error), resource, caller);
    }
  }

  /** A lock whose bytes the cluster has lost can still be met by its origin. */
  private async afterLoss(notFound: DcacheError, resource: Resource, caller: Caller): Promise<Acquired> {
    try {
      if (cidOfUri(resource.uri) !== undefined) throw notFound;
      if (resource.redacted) throw lacksSecrets();
      return await this.fromOrigin(resource, caller);
    } catch (error) {
      if (caller.signal.aborted || !hasCode(error, ...ORIGIN_FAILURES)) throw error;
      throw lost(resource, classify(error), await unlessAborted(this.swarm.awayMembers(), caller.signal));
    }
  }

  private async fromOrigin(resource: Resource, caller: Caller): Promise<Acquired> {
    caller.step.enter('version');
    const origin = await this.versions.current(resource.uri, caller);
    const demanded = hasRandomCid(resource, origin) ? { ...resource, cid: undefined } : resource;
    if (!demanded.cid && demanded.version !== undefined && demanded.version !== origin.version)
      throw origin.version === undefined ? versionGone(resource) : changedSinceLocked(resource);
    return origin.type === 'file'
      ? this.fileFromOrigin(origin, demanded, caller)
      : this.directoryFromOrigin(origin, demanded, caller);
  }

  private async fileFromOrigin(origin: OriginFile, resource: Resource, caller: Caller): Promise<Acquired> {
    const isSmall = fitsOneBlock(origin.sizeBytes) && resource.kind !== 'archive';
    const source = (isSmall && caller.turn?.yieldAsSmall(origin)) || origin;
    const wanted = { ...namesOf(resource), key: await this.keyFor(origin, caller), origin: source };
    try {
      let entry = await this.obtain(wanted, caller, treeSpec(resource, undefined, caller));
      if (await this.mayBeStale(entry, origin, resource, caller))
        entry = await this.readAgain(wanted, resource, caller);
      const laterVersion = origin.version && origin.versionWithSize?.(entry.sizeBytes);
      if (laterVersion)
        this.store.catalog.addKey(entry, await this.keyFor({ ...origin, version: laterVersion }, caller));
      return { ...(await this.expose(entry, undefined, resource, caller)), origin };
    } catch (error) {
      if (hasCode(error, 'CHANGED')) origin.doubt?.();
      if (hasCode(error, 'BAD_ARCHIVE')) await throwIfChanged(origin, caller.signal);
      throw error;
    }
  }

  /**
   * A copy that lacks the demanded digest may be from before a change that the version does not show. Or, with no length
   * to check it by, it may have been cut short. A version that was taken on trust is first asked for again.
   */
  private async mayBeStale(entry: Entry, origin: OriginFile, resource: Resource, caller: Caller): Promise<boolean> {
    if (resource.sha256 === undefined || origin.version === undefined || caller.maxAgeMs > 0) return false;
    if (caller.step.provenance().source === 'origin' && origin.sizeBytes !== undefined) return false;
    return (await this.digestOf(entry, caller)) !== resource.sha256;
  }

  /** The nodes that demand one digest share one new read. Its reader then has the old copy forgotten everywhere. */
  private async readAgain(stale: FileRequest, resource: Resource, caller: Caller): Promise<Entry> {
    const { step } = caller;
    const key = unreplicatedKeyOf(stale.key, `${resource.sha256}`);
    step.transfers.clear();
    const entry = await this.obtain({ ...stale, key }, caller, treeSpec(resource, undefined, caller));
    if (step.provenance().source === 'origin') this.swarm.supersede(stale.key, entry);
    // The origin may yet be given those bytes, and must then be read once more.
    if ((await this.digestOf(entry, caller)) !== resource.sha256) this.store.catalog.removeKey(key);
    return entry;
  }

  /** The key's entry: from the cache, or else by a transfer. */
  private async obtain(wanted: FileRequest, caller: Caller, tree?: TreeSpec): Promise<Entry> {
    const found = await this.swarm.find(wanted, caller);
    return found instanceof Transfer ? this.receive(found, wanted, caller, tree) : found;
  }

  /** Waits for this node's one transfer of the key, unpacking meanwhile if `tree` asks. */
  private async receive(transfer: Transfer, wanted: FileRequest, caller: Caller, tree?: TreeSpec): Promise<Entry> {
    const { pins, step, signal } = caller;
    step.enter('firstBlock');
    step.transfers.add(transfer.stats);
    this.totals.count(transfer);
    transfer.file.begun().then(
      () => step.advance('firstBlock', 'transfer'),
      () => {},
    );
    const unpacked = tree && this.trees.unpackEarly(transfer.file, transfer.result, tree, signal);
    try {
      const arrived = transfer.wait(pins, signal).finally(() => tree && step.advance('transfer', 'unpack'));
      const [entry] = await Promise.all([arrived, unpacked]);
      return entry;
    } catch (error) {
      // The transfer read with another caller's credentials, which may have expired where this caller's have not.
      if (hasCode(error, 'FORBIDDEN') && transfer.request.origin !== wanted.origin)
        return this.obtain(wanted, caller, tree);
      if (tree && hasCode(error, 'BAD_ARCHIVE', 'NO_ROOM')) this.disownResultOf(transfer);
      throw error;
    }
  }

  /** Checks the bytes against what was demanded, and only then gives them a path. */
  private async expose(entry: Entry, parts: Acquired['parts'], resource: Resource, caller: Caller): Promise<Acquired> {
    const { label, fileName } = namesOf(resource);
    this.store.catalog.addUri(entry, label);
    if (resource.cid !== undefined && this.store.catalog.currentCid(canonicalCid(resource.cid) ?? '') !== entry.cid)
      throw changedSinceLocked(resource);
    if (resource.sha256 !== undefined) {
      const actual = await this.digestOf(entry, caller);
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
    const largeFiles = largeFilesOf(directory);
    // The first release's pack of such a directory names a file by a CID that no node will give it again.
    const revision = hadRandomCids(directory) ? ' with true CIDs' : '';
    const packKey = keyOf(directory.identity, directory.version + revision);
    const keys = new Map<string, string>();
    for (const { path, file } of largeFiles) keys.set(path, await this.keyFor(file, caller));
    if (!this.store.catalog.byKey(packKey)?.tree)
      await this.requireRoom(label, needOfListing(packKey, directory.entries, keys), caller);
    const large = await inTurns(largeFiles, CONCURRENT_LARGE_FILES, caller.signal, async ({ path, file }) => {
      const uri = `${label.replace(/\/$/, '')}/${encodePath(path)}`;
      const key = keys.get(path) as string;
      const entry = await this.obtain({ key, label: uri, fileName: basename(path), origin: file }, caller);
      this.store.catalog.addUri(entry, uri);
      return [path, entry] as const;
    });
    const parts = large.map(([, entry]) => entry);
    const pack = { key: packKey, label, fileName, origin: packOf(directory, new Map(large)) };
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
    const entry = await this.obtain({ key, ...names, sizeBytes: resource.sizeBytes }, caller, early);
    const stored = mayBePack ? await this.storedFilesOf(entry, names.label, caller) : undefined;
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

  private digestOf(entry: Entry, { step, signal }: Caller): Promise<string> {
    step.enter('digest');
    return unlessAborted(this.store.files.sha256Of(entry), signal);
  }

  private async keyFor(origin: OriginFile, { signal }: Caller): Promise<string> {
    const { identity, version } = origin;
    if (version === undefined)
      return unreplicatedKeyOf(identity, await unlessAborted(this.swarm.temporaryVersion(keyOf(identity, '')), signal));
    return origin.isPrivate ? unreplicatedKeyOf(identity, version) : keyOf(identity, version);
  }

  /** An archive that cannot be unpacked leaves nothing behind, even if its download gets to finish. */
  private disownResultOf(transfer: Transfer): void {
    transfer.result.then(
      (entry) => this.store.disown(entry),
      () => {},
    );
  }

  /** A pack's large files, if there is room for them. Undefined if the entry is no pack. */
  private async storedFilesOf(entry: Entry, label: string, caller: Caller) {
    const file = await open(this.store.files.pathOf(entry));
    try {
      const stored = await readStoredEntries(file.fd);
      if (stored && !entry.tree) await this.requireRoom(label, await needOfPack(entry, file.fd, stored), caller);
      return stored;
    } finally {
      await file.close();
    }
  }

  private requireRoom(label: string, need: DirectoryNeed, { bytesOnly, pins }: Caller): Promise<void> {
    return this.store.requireRoom(label, bytesOnly ? { ...need, treeBytes: 0 } : need, pins);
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

/** A lock that the first release wrote may have a CID that no bytes give. Its version must then do. */
function hasRandomCid({ cid, sizeBytes, version }: Resource, origin: OriginResource): boolean {
  return cid !== undefined && sizeBytes === undefined && version !== undefined && hadRandomCids(origin);
}

function hadRandomCids(origin: OriginResource): boolean {
  const files = origin.type === 'file' ? [origin] : largeFilesOf(origin);
  return files.some((file) => couldHaveRandomCid(file.sizeBytes ?? 0));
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
