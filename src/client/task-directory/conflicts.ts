/** Finds what stands in the way of a task's links or copies, such as a link that another task's command is using. */
import { accessSync, constants, existsSync, lstatSync, realpathSync } from 'node:fs';
import { dirname } from 'node:path';
import { DcacheError, messageOf } from '../../api/errors.ts';
import type { Marker } from './marker-files.ts';
import { listedBy, liveRuns } from './marker-rules.ts';
import { type Guard, isInside, ownTargetOf, type Placed, type Placement, taken, targetOf } from './placing.ts';

/** This precedes the making of any link, since another task may come to rely on a new link at once. */
export async function checkConflicts(placement: Placement): Promise<void> {
  const { directory, resources, cacheDir, copy, signal } = placement;
  for (const { path } of resources) requireReadable(path, cacheDir);
  for (const parent of new Set(resources.map(({ link }) => dirname(link)))) requireOutsideCache(parent, cacheDir);
  const replacing = resources.filter(({ link, path }) => {
    const target = ownTargetOf(link, cacheDir);
    return target !== undefined && (copy || target !== path);
  });
  if (replacing.length === 0) return;
  const users = liveRuns(directory.markers.read('run')).filter((run) => firstInUse(replacing, [run], copy));
  await directory.markers.expireIfSilent(users, signal);
  refuseIfInUse(placement, replacing);
  // An ended run's link must go first, or its replacement would be taken for a link that a fetch made.
  directory.sweep();
}

/** Repeats the check at the moment of each replacement. */
export function guardFor(placement: Placement, ownMarker?: string): Guard {
  return (resource, replace) =>
    placement.directory.markers.whileChanging(() => {
      refuseIfInUse(placement, [resource], ownMarker);
      replace();
    });
}

function refuseIfInUse({ directory, copy }: Placement, replacing: Placed[], ownMarker?: string): void {
  const runs = liveRuns(directory.markers.read('run')).filter(({ file }) => file !== ownMarker);
  const busy = firstInUse(replacing, runs, copy);
  if (!busy) return;
  const remedy = 'Wait for it, or use another --dir.';
  throw new DcacheError('NAME_TAKEN', `${busy.link} cannot be replaced while a running task uses it. ${remedy}`);
}

function firstInUse(replacing: Placed[], runs: Marker[], copy?: boolean): Placed | undefined {
  const isUsed = listedBy(runs);
  return replacing.find(({ name, link, path }) => {
    const current = targetOf(link) ?? path;
    // Another task may just have put the same version there.
    return (copy || current !== path) && isUsed({ name, path: current });
  });
}

function requireReadable(path: string, cacheDir: string): void {
  try {
    accessSync(path, constants.R_OK);
  } catch (cause) {
    const remedy = `a container must mount ${cacheDir} at that same path`;
    throw new DcacheError('CONFIG', `cannot open the cached file (${messageOf(cause)}); ${remedy}`, { cause });
  }
}

/** Root could write a link into a cached tree, where every other task would see it. */
function requireOutsideCache(directory: string, cacheDir: string): void {
  if (existsSync(directory)) {
    if (isInside(realpathSync.native(directory), cacheDir)) throw taken(directory, 'in the cache');
  } else {
    if (lstatSync(directory, { throwIfNoEntry: false })?.isSymbolicLink()) throw taken(directory, 'a broken link');
    requireOutsideCache(dirname(directory), cacheDir);
  }
}
