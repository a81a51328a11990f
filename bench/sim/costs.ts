/** What each kind of work costs an agent, in milliseconds of CPU. `npm run calibrate` measures them. */
import { readFileSync } from 'node:fs';
import * as v from 'valibot';

export const COSTS_FILE = new URL('costs.json', import.meta.url);

/** A block from the origin, from a peer, and to a peer. */
const blockCosts = { readBlockMs: v.number(), takeBlockMs: v.number(), giveBlockMs: v.number() };

const Costs = v.strictObject({
  /** A new control link, at each end. */
  dialMs: v.number(),
  /** One write to a control link, at each end. */
  writeMs: v.number(),
  /** Each envelope, member or copy in that write, at each end. */
  itemMs: v.number(),
  /** What a coordinator does about an envelope, its share of the planning included. */
  decideMs: v.number(),
  /** A new block connection, at each end. */
  subscribeMs: v.number(),
  /** These are the main thread's, in an agent that has no data threads. */
  ...blockCosts,
  /** These are the whole process's, in an agent that has eight. The main thread's share of them is from 0 to 1. */
  withThreads: v.strictObject({ ...blockCosts, mainThreadShare: v.number() }),
  /** Working out a file's CID, for each link in its tree. */
  addressBlockMs: v.number(),
  /** The rest of a cold fetch: the request, the version, the store. */
  fetchMs: v.number(),
  /** The `fetch` command, which is a process of its own. */
  commandMs: v.number(),
});
export type Costs = v.InferOutput<typeof Costs>;

export function measuredCosts(): Costs {
  return v.parse(Costs, JSON.parse(readFileSync(COSTS_FILE, 'utf8')));
}

export function blockCostsOf({ costs, threads }: { costs: Costs; threads: number }) {
  return threads === 0 ? costs : costs.withThreads;
}
