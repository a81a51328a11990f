/** The points behind the plots, which are kept in docs/plots/scale.json. */
import { readFile, writeFile } from 'node:fs/promises';
import * as v from 'valibot';

export const PLOTS_DIRECTORY = new URL('../../docs/plots/', import.meta.url);
const POINTS_FILE = new URL('scale.json', PLOTS_DIRECTORY);
/** Runs differ by more than that. */
const DECIMALS = 3;

/** A method must have one name in all kinds of points, to get one colour. */
export const METHODS = {
  dcache: 'dcache-p2p',
  swarm: 'libtorrent, the swarm alone',
  libtorrent: 'libtorrent, with its pull',
  hadoop: 'every node reads the origin',
  kraken: 'Kraken',
} as const;

export const KINDS = ['real', 'simulated', 'published'] as const;

/** Logarithmic axes have no zero. */
const ratio = v.pipe(
  v.number(),
  v.finite(),
  v.transform((value) => Number(value.toFixed(DECIMALS))),
  v.gtValue(0),
);
const Points = v.array(
  v.strictObject({
    method: v.string(),
    kind: v.picklist(KINDS),
    nodes: v.pipe(v.number(), v.integer(), v.minValue(1)),
    /** The last node's time, over that of one download. */
    downloads: ratio,
    /** The origin's bytes, over the file's size. Null where that is not known. */
    originCopies: v.nullable(ratio),
    /** The link and the file, for the caption. */
    setting: v.optional(v.string()),
  }),
);
export type Point = v.InferOutput<typeof Points>[number];

export async function readPoints(file = POINTS_FILE): Promise<Point[]> {
  return checked(JSON.parse(await readFile(file, 'utf8')));
}

/** Each method among `points` loses all the points of that kind that it had. Other methods keep theirs. */
export async function replacePoints(
  kind: Point['kind'],
  points: readonly Omit<Point, 'kind'>[],
  file = POINTS_FILE,
): Promise<void> {
  const methods = new Set(points.map(({ method }) => method));
  const kept = (await readPoints(file)).filter((point) => point.kind !== kind || !methods.has(point.method));
  const all = checked([...kept, ...points.map((point) => ({ ...point, kind }))]);
  all.sort((a, b) => a.kind.localeCompare(b.kind) || a.method.localeCompare(b.method) || a.nodes - b.nodes);
  await writeFile(file, `${JSON.stringify(all, null, 2)}\n`);
}

function checked(points: unknown): Point[] {
  const result = v.safeParse(Points, points);
  if (result.success) return result.output;
  throw new Error(`a point for the plots is malformed:\n${v.summarize(result.issues)}`);
}
