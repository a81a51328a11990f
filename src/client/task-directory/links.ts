/** Makes the links of a fetch, which stay, and those of a run, which last as long as its command. */
import { lstatSync, renameSync, symlinkSync, unlinkSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { hasCode } from '../../api/errors.ts';
import { ignoreErrors, namesIn } from '../../os/ignore-errors.ts';
import type { ProcessId } from '../../os/process-id.ts';
import { checkConflicts, guardFor } from './conflicts.ts';
import { withoutSources } from './in-place.ts';
import { type Guard, ownTargetOf, type Placed, type Placement, placeAll, tempPathBeside } from './placing.ts';
import { runsRemoveLinks, type TaskDirectory } from './task-directory.ts';

/** A link that is already there may be a run's, so a `keep` marker tells runs not to remove it. */
export async function linkForFetch(all: Placement): Promise<void> {
  const placement = await withoutSources(all);
  const { directory, resources, signal } = placement;
  const changeTimes = () => resources.map(({ link }) => lstatSync(link, { throwIfNoEntry: false })?.ctimeMs);
  for (;;) {
    await checkConflicts(placement);
    makeLinks(placement, guardFor(placement));
    const before = changeTimes();
    if (directory.markers.exist && runsRemoveLinks(directory.path)) {
      directory.markers.write('keep', resources);
      await directory.markers.waitForChanges(signal);
      directory.sweep();
    }
    // A run may have removed a link before it could see the marker. The links are then made again.
    if (changeTimes().every((time, index) => time !== undefined && time === before[index])) return;
    signal?.throwIfAborted();
  }
}

/** The links last as long as `owner` lives. Returns the path of the run's marker. */
export async function linkForRun(all: Placement, owner: ProcessId): Promise<string> {
  const placement = await withoutSources(all);
  const { directory, resources, signal } = placement;
  await checkConflicts(placement);
  const marker = directory.markers.write('run', all.resources, { owner });
  try {
    await directory.markers.waitForChanges(signal);
    const parents = [...new Set(resources.flatMap(({ name }) => directory.missingParentsOf(name)))];
    const made = makeLinks(placement, guardFor(placement, marker));
    // This marker is written now, since no process may be left to write it when the command has ended.
    if (made.length > 0 && runsRemoveLinks(directory.path)) directory.markers.write('left', made, { parents });
    return marker;
  } catch (error) {
    ignoreErrors(() => directory.endRun(marker));
    throw error;
  }
}

/** Whether some link would stay after the run, as one does that replaces a fetch's link. */
export function linksOutlastRun({ path, markers }: TaskDirectory, names: readonly string[]): boolean {
  if (!runsRemoveLinks(path)) return true;
  const isLink = (name: string) =>
    ignoreErrors(() => lstatSync(join(path, name), { throwIfNoEntry: false })?.isSymbolicLink());
  const jarsIn = (parent: string) =>
    namesIn(join(path, parent)).flatMap((file) => (/\.jar$/i.test(file) ? join(parent, file) : []));
  const linked = names.flatMap((name) => (/(^|\/)\*$/.test(name) ? jarsIn(dirname(name)) : name)).filter(isLink);
  if (linked.length === 0) return false;
  const used = new Set(markers.read('run').flatMap(({ links = [] }) => links.map(({ name }) => name)));
  return linked.some((name) => !used.has(name));
}

/** Returns the links that were not there before. */
export function makeLinks({ resources, cacheDir }: Placement, guard: Guard): Placed[] {
  const made: Placed[] = [];
  placeAll(resources, (resource, undo) => {
    const { link, path } = resource;
    let old = ownTargetOf(link, cacheDir);
    // Another task may make or remove the link between these two calls.
    while (old === undefined) {
      if (tryLink(path, link)) {
        undo.push(() => unlinkSync(link));
        made.push(resource);
        return;
      }
      old = ownTargetOf(link, cacheDir);
    }
    if (old === path) return;
    guard(resource, () => replaceLink(path, link));
    undo.push(replaceLink.bind(null, old, link));
  });
  return made;
}

function tryLink(target: string, link: string): boolean {
  try {
    symlinkSync(target, link);
    return true;
  } catch (error) {
    if (hasCode(error, 'EEXIST')) return false;
    throw error;
  }
}

/** A reader sees the old link or the new one, and never neither. */
function replaceLink(target: string, link: string): void {
  const temp = tempPathBeside(link);
  symlinkSync(target, temp);
  renameSync(temp, link);
}
