/** Removes what ended runs and killed copies have left in a task's directory. Any task may sweep, at any time. */
import { lstatSync, readlinkSync, rmdirSync, unlinkSync } from 'node:fs';
import { join } from 'node:path';
import { checkName } from '../../api/resource.ts';
import { ignoreErrors } from '../../os/ignore-errors.ts';
import { networkFileSystemOf } from '../../os/network-file-system.ts';
import type { Marker } from './marker-files.ts';
import { abandonedLinks, liveRuns, obsoleteMarkers } from './marker-rules.ts';
import { isTempPath, removeCopy } from './placing.ts';
import type { TaskDirectory } from './task-directory.ts';

/** Thousands of tasks may share a network directory. Each adds one marker and checks this many, so dead ones stay few. */
const NETWORK_SAMPLE = 8;

/** On a network file system other nodes' markers can appear late, so nothing proves that a link is unused. */
export function runsRemoveLinks(dir: string): boolean {
  return !networkFileSystemOf(dir);
}

/** A marker could list any name, so only a temporary copy, or a link that the marker's own user made, is removed. */
export function sweep({ path: dir, markers }: TaskDirectory): void {
  if (!markers.exist) return;
  const pathOf = (name: string) => join(dir, checkName(name));
  const clear = (all: readonly Marker[]) => {
    for (const { name, path, uid } of abandonedLinks(all)) {
      ignoreErrors(() => {
        const link = pathOf(name);
        if (readlinkSync(link) === path && lstatSync(link).uid === uid) unlinkSync(link);
      });
    }
    const obsolete = obsoleteMarkers(all);
    for (const { name } of obsolete.flatMap(({ kind, links = [] }) => (kind === 'copying' ? links : [])))
      ignoreErrors(() => isTempPath(name) && removeCopy(pathOf(name)));
    if (liveRuns(all).length === 0) {
      const deepestFirst = obsolete.flatMap(({ parents }) => parents).sort((a, b) => b.length - a.length);
      for (const name of deepestFirst) ignoreErrors(() => rmdirSync(pathOf(name)));
    }
    markers.remove(obsolete.map(({ file }) => file));
  };

  if (!runsRemoveLinks(dir)) {
    clear([...markers.read('copying'), ...markers.sample('run', NETWORK_SAMPLE)]);
    return;
  }
  const all = markers.read();
  if (abandonedLinks(all).length === 0) clear(all);
  else markers.whileChanging(() => clear(markers.read()));
}
