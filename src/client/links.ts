/** Makes a task's links. */
import { renameSync, symlinkSync, unlinkSync } from 'node:fs';
import { hasCode } from '../model/errors.ts';
import { asideOf, ownTargetOf, type Placed, placeAll } from './placing.ts';

/** Returns the links that were not there before. `beforeReplacing` may throw to keep an older link. */
export function makeLinks(
  resources: readonly Placed[],
  cacheDir: string,
  beforeReplacing: (resource: Placed) => void,
): Placed[] {
  const made: Placed[] = [];
  placeAll(resources, cacheDir, (resource, undo) => {
    const { link, path } = resource;
    let old: string | undefined;
    // A link that is there at one look may have been removed by the next.
    while (old === undefined) {
      if (tryLink(path, link)) {
        undo.push(() => unlinkSync(link));
        made.push(resource);
        return;
      }
      old = ownTargetOf(link, cacheDir);
    }
    if (old === path) return;
    beforeReplacing(resource);
    replaceLink(path, link);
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
  const aside = asideOf(link);
  symlinkSync(target, aside);
  renameSync(aside, link);
}
