/** What the notices in a directory allow a task to do. No I/O. */
import type { Link, Meaning, Notice } from './notices.ts';

/** Of the links that a run has used, those that runs made and that nobody needs any more. */
export function abandoned<L extends Link>(used: readonly L[], notices: readonly Notice[]): L[] {
  const isLeft = listedBy(notices.filter(({ meaning, links }) => meaning === 'left' && links));
  const isNeeded = listedBy(
    notices.filter(({ meaning, isLive }) => meaning === 'keep' || (meaning === 'run' && isLive)),
  );
  return used.filter((link) => isLeft(link) && !isNeeded(link));
}

/** The notices that no longer matter. A `keep` must outlast the `left` that it overrules, so it comes after it. */
export function spent(notices: readonly Notice[]): Notice[] {
  const live = notices.filter(({ isLive }) => isLive);
  const about = (meaning: Meaning, others: readonly Notice[]) => {
    const isListed = listedBy(others);
    return notices.filter(
      (notice) => notice.meaning === meaning && (notice.links?.some(isListed) ?? others.length > 0),
    );
  };
  const left = about('left', live);
  const needed = new Set([...live, ...left, ...about('keep', [...live, ...left])]);
  const isKeep = ({ meaning }: Notice) => Number(meaning === 'keep');
  return notices.filter((notice) => !needed.has(notice)).sort((a, b) => isKeep(a) - isKeep(b));
}

/** Tells whether a link is in any of the notices. */
export function listedBy(notices: readonly Notice[]): (link: Link) => boolean {
  if (notices.some(({ links }) => !links)) return () => true;
  const keyOf = ({ name, path }: Link) => `${name}\0${path}`;
  const keys = new Set(notices.flatMap(({ links = [] }) => links.map(keyOf)));
  return (link) => keys.has(keyOf(link));
}
