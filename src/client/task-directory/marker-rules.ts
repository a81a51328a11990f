/** What the notices in a directory allow a task to do. No I/O. */
import type { Link, Meaning, Notice } from './marker-files.ts';

/** The links that runs made and that nobody needs any more, each with the user who made it. */
export function abandoned(notices: readonly Notice[]): (Link & { uid: number })[] {
  const isNeeded = listedBy([...liveRuns(notices), ...withMeaning('keep', notices)]);
  return withMeaning('left', notices).flatMap(({ links = [], uid }) =>
    links.filter((link) => !isNeeded(link)).map((link) => ({ ...link, uid })),
  );
}

/**
 * The notices that no longer matter once the abandoned links have gone. A `keep` must outlast the `left` that it
 * overrules, so it comes after it.
 */
export function spent(notices: readonly Notice[]): Notice[] {
  const runs = liveRuns(notices);
  const about = (meaning: Meaning, others: readonly Notice[]) => {
    const isListed = listedBy(others);
    return withMeaning(meaning, notices).filter(({ links }) => links?.some(isListed) ?? others.length > 0);
  };
  const left = about('left', runs);
  const needed = new Set([...left, ...about('keep', [...runs, ...left])]);
  const isKeep = ({ meaning }: Notice) => Number(meaning === 'keep');
  return notices.filter((notice) => !notice.isLive && !needed.has(notice)).sort((a, b) => isKeep(a) - isKeep(b));
}

export function liveRuns(notices: readonly Notice[]): Notice[] {
  return withMeaning('run', notices).filter(({ isLive }) => isLive);
}

/** Tells whether a link is in any of the notices. */
export function listedBy(notices: readonly Notice[]): (link: Link) => boolean {
  if (notices.some(({ links }) => !links)) return () => true;
  const keyOf = ({ name, path }: Link) => `${name}\0${path}`;
  const keys = new Set(notices.flatMap(({ links = [] }) => links.map(keyOf)));
  return (link) => keys.has(keyOf(link));
}

function withMeaning(meaning: Meaning, notices: readonly Notice[]): Notice[] {
  return notices.filter((notice) => notice.meaning === meaning);
}
