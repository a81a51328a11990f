/** Decides from a directory's markers which links and markers may be removed. It does no I/O. */
import type { Link, Marker, MarkerKind } from './marker-files.ts';

/** The links that runs made and that nobody needs any more, each with the user who made it. */
export function abandonedLinks(markers: readonly Marker[]): (Link & { uid: number })[] {
  const isNeeded = listedBy([...liveRuns(markers), ...ofKind('keep', markers)]);
  return ofKind('left', markers).flatMap(({ links = [], uid }) =>
    links.filter((link) => !isNeeded(link)).map((link) => ({ ...link, uid })),
  );
}

/** The markers to remove after the abandoned links, in order: a `keep` must outlast the `left` that it overrules. */
export function obsoleteMarkers(markers: readonly Marker[]): Marker[] {
  const runs = liveRuns(markers);
  const overlapping = (kind: MarkerKind, others: readonly Marker[]) => {
    const isListed = listedBy(others);
    return ofKind(kind, markers).filter(({ links }) => links?.some(isListed) ?? others.length > 0);
  };
  const made = overlapping('left', runs);
  const needed = new Set([...made, ...overlapping('keep', [...runs, ...made])]);
  const isKeep = ({ kind }: Marker) => Number(kind === 'keep');
  return markers.filter((marker) => !marker.isLive && !needed.has(marker)).sort((a, b) => isKeep(a) - isKeep(b));
}

export function liveRuns(markers: readonly Marker[]): Marker[] {
  return ofKind('run', markers).filter(({ isLive }) => isLive);
}

export function listedBy(markers: readonly Marker[]): (link: Link) => boolean {
  if (markers.some(({ links }) => !links)) return () => true;
  const keyOf = ({ name, path }: Link) => `${name}\0${path}`;
  const keys = new Set(markers.flatMap(({ links = [] }) => links.map(keyOf)));
  return (link) => keys.has(keyOf(link));
}

function ofKind(kind: MarkerKind, markers: readonly Marker[]): Marker[] {
  return markers.filter((marker) => marker.kind === kind);
}
