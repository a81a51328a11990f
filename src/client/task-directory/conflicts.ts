/** Keeps a task from replacing a link that another task's command is using. */
import { DcacheError } from '../../api/errors.ts';
import type { Marker } from './marker-files.ts';
import { listedBy, liveRuns } from './marker-rules.ts';
import { type Guard, ownTargetOf, type Placed, type Placement, requirePlaceable, targetOf } from './placing.ts';
import { sweep } from './sweep.ts';

/** Finds what would fail before any link is made, since another task may come to rely on a new link at once. */
export async function checkConflicts(placement: Placement): Promise<void> {
  const { directory, resources, cacheDir, copy, signal } = placement;
  requirePlaceable(placement);
  const replacing = resources.filter(({ link, path }) => {
    const target = ownTargetOf(link, cacheDir);
    return target !== undefined && (copy || target !== path);
  });
  if (replacing.length === 0) return;
  const users = liveRuns(directory.markers.read('run')).filter((run) => firstInUse(replacing, [run], copy));
  await directory.markers.expireIfSilent(users, signal);
  refuseIfInUse(placement, replacing);
  // An ended run's link must go first, or its replacement would be taken for a link that a fetch made.
  sweep(directory);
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
