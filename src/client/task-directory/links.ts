/** Makes a task's links. */
import { renameSync, symlinkSync, unlinkSync } from 'node:fs';
import { hasCode } from '../../api/errors.ts';
import { asideOf, type Delivery, type Guard, ownTargetOf, type Placed, placeAll } from './placing.ts';

/** Returns the links that were not there before. */
export function makeLinks({ resources, cacheDir }: Delivery, guard: Guard): Placed[] {
  const made: Placed[] = [];
  placeAll(resources, (resource, undo) => {
    const { link, path } = resource;
    let old = ownTargetOf(link, cacheDir);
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
  const aside = asideOf(link);
  symlinkSync(target, aside);
  renameSync(aside, link);
}
