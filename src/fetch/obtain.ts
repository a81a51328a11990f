/** The steps that files, directories and CIDs share: getting one file into the cache, checking it, and giving it a path. */
import { basename } from 'node:path';
import { DcacheError, hasCode } from '../api/errors.ts';
import { redact } from '../api/redact.ts';
import { cidOfUri, fileNameOf, type Resource } from '../api/resource.ts';
import { unlessAborted } from '../async/waiting.ts';
import { canonicalCid } from '../content/manifest.ts';
import type { Trees } from '../materialize/trees.ts';
import type { OriginFile, OriginResource } from '../origin/origin.ts';
import { keyOf, unreplicatedKeyOf } from '../scheduler/keys.ts';
import type { Entry } from '../store/entries/entry.ts';
import type { TreeSpec } from '../store/entries/stored-trees.ts';
import type { PinSet } from '../store/retention/pins.ts';
import type { Store } from '../store/store.ts';
import { Download, type FileRequest } from '../swarm/download.ts';
import type { Swarm } from '../swarm/swarm.ts';
import type { Step } from './activity.ts';
import type { Permit } from './request-limits.ts';
import type { Totals } from './totals.ts';
import type { ProbeOptions, Versions } from './versions.ts';

export interface FetchServices {
  readonly versions: Versions;
  readonly store: Store;
  readonly swarm: Swarm;
  readonly trees: Trees;
  readonly totals: Totals;
}

export interface FetchContext extends ProbeOptions {
  readonly resource: Resource;
  readonly services: FetchServices;
  readonly pins: PinSet;
  readonly step: Step;
  /** Unset if the request has so few resources that none waits. */
  readonly permit?: Permit;
  /** Unset if the request has only this resource. */
  readonly jobId?: string;
  /** Nothing is unpacked, as for a lock. */
  readonly bytesOnly?: boolean;
}

/** A resource that is on this node, and pinned. */
export interface Obtained {
  /** The file, or a directory's pack. */
  readonly entry: Entry;
  /** A directory's large files. Unset for a file. */
  readonly parts?: readonly Entry[];
  /** What the origin said, if it was asked. */
  readonly origin?: OriginResource;
  /** What a link should point at. */
  readonly path: string;
}

/** Takes the key's entry from the cache, or waits for this node's one transfer of it and unpacks `tree` meanwhile. */
export async function obtain(request: FileRequest, context: FetchContext, tree?: TreeSpec): Promise<Entry> {
  const { pins, step, signal, services } = context;
  const found = await services.swarm.find(request, context);
  if (!(found instanceof Download)) return found;
  step.enter('firstBlock');
  step.transfers.add(found.stats);
  services.totals.count(found);
  const ignore = () => {};
  found.file.begun().then(() => step.advance('firstBlock', 'transfer'), ignore);
  const unpacked = tree && services.trees.unpackEarly(found.file, found.result, tree, signal);
  try {
    const arrived = found.wait(pins, signal).finally(() => tree && step.advance('transfer', 'unpack'));
    return (await Promise.all([arrived, unpacked]))[0];
  } catch (error) {
    // The transfer read with another caller's credentials, which may have expired where this caller's have not.
    if (hasCode(error, 'FORBIDDEN') && found.request.origin !== request.origin) return obtain(request, context, tree);
    // An archive that cannot be unpacked leaves nothing behind, even if its download finishes.
    if (tree && hasCode(error, 'BAD_ARCHIVE', 'NO_ROOM'))
      found.result.then((entry) => services.store.dropIfUnused(entry), ignore);
    throw error;
  }
}

/** Checks the bytes against the resource's CID and digest, and only then gives them a path. */
export async function expose(entry: Entry, context: FetchContext, parts?: readonly Entry[]): Promise<Obtained> {
  const { resource, step, signal } = context;
  const { store, trees } = context.services;
  const { label, fileName } = namesOf(resource);
  store.catalog.addUri(entry, label);
  if (resource.cid !== undefined && store.catalog.currentCid(canonicalCid(resource.cid) ?? '') !== entry.cid)
    throw changedSinceLocked(resource);
  const sha256 = resource.sha256 === undefined ? undefined : await digestOf(entry, context);
  if (sha256 !== resource.sha256)
    throw new DcacheError('DIGEST_MISMATCH', `${label} has sha256=${sha256}, and not the demanded ${resource.sha256}`);
  const tree = treeSpec(context, parts);
  if (tree) step.enter('unpack');
  return { entry, parts, path: tree ? await trees.pathOf(entry, tree, signal) : store.files.pathOf(entry, fileName) };
}

export function digestOf(entry: Entry, { step, signal, services }: FetchContext): Promise<string> {
  step.enter('digest');
  return unlessAborted(services.store.files.sha256Of(entry), signal);
}

export async function keyFor({ identity, version, isPrivate }: OriginFile, { services, signal }: FetchContext) {
  if (version !== undefined) return isPrivate ? unreplicatedKeyOf(identity, version) : keyOf(identity, version);
  return unreplicatedKeyOf(identity, await unlessAborted(services.swarm.temporaryVersion(keyOf(identity, '')), signal));
}

/** A link's target ends in the URI's own file name, since programs look at the real path's extension. */
export function namesOf({ uri, name }: Resource): { label: string; fileName: string } {
  return { label: redact(uri), fileName: (cidOfUri(uri) === undefined && fileNameOf(uri)) || basename(name) };
}

export function treeSpec({ resource, bytesOnly }: FetchContext, parts?: readonly Entry[]): TreeSpec | undefined {
  if (bytesOnly || (!parts && resource.kind !== 'archive')) return undefined;
  const { label, fileName } = namesOf(resource);
  return { format: parts ? 'pack' : 'archive', name: fileName, label, parts: parts ?? [] };
}

export function changedSinceLocked({ uri }: Resource): DcacheError {
  const remedy = 'restore it, or lock the job again';
  return new DcacheError('CHANGED_SINCE_LOCKED', `${redact(uri)} has changed since it was locked; ${remedy}`);
}
