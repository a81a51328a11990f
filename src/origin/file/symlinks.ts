/** Tells which symlinks of a directory would lead elsewhere in a copy of it. It does no I/O. */

/** As many links as Linux follows in one path. */
const MAX_HOPS = 40;

/** All paths are relative to the directory. */
export interface Shape {
  readonly directories: ReadonlySet<string>;
  readonly targetsByLink: ReadonlyMap<string, string>;
}

/**
 * Whether following the link climbs above the directory, even to come back. It is followed as the kernel does, since
 * `..` after a link is the parent of that link's target. One that dangles, loops or meets an absolute link before it
 * has left does the same in a copy.
 */
export function leavesDirectory(link: string, { directories, targetsByLink }: Shape): boolean {
  const target = targetsByLink.get(link) ?? '';
  if (target.startsWith('/')) return false;
  const resolved = link.split('/').slice(0, -1);
  const segments = target.split('/');
  // The part after the last ".." only descends, and any link in it is checked separately.
  const ahead = segments.slice(0, segments.lastIndexOf('..') + 1);
  for (let hops = 0, segment = ahead.shift(); segment !== undefined; segment = ahead.shift()) {
    if (segment === '' || segment === '.') continue;
    if (segment === '..') {
      if (resolved.pop() === undefined) return true;
      continue;
    }
    const path = [...resolved, segment].join('/');
    const onward = targetsByLink.get(path);
    if (directories.has(path)) resolved.push(segment);
    else if (onward === undefined || onward.startsWith('/') || ++hops > MAX_HOPS) return false;
    else ahead.unshift(...onward.split('/'));
  }
  return false;
}
