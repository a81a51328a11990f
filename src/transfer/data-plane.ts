/**
 * The boundary between a transfer's decisions and its bytes. Only plain data crosses it, so the decisions run unchanged over
 * the agent's sockets and disk, and over the simulator's model of them.
 */
import type { ErrorCode } from '../api/errors.ts';
import type { Peer } from '../cluster/address.ts';
import type { Content } from '../content/manifest.ts';
import type { Sample } from '../scheduler/node/block-latency.ts';

export interface Failure {
  readonly code: ErrorCode;
  readonly message: string;
}

/** Runs `stripe`, `stripe + step` and so on, of `run` blocks each, from the first block that this node lacks. */
export interface Stripe {
  readonly parent: Peer;
  readonly stripe: number;
  readonly step: 1 | 2;
  readonly run: number;
}

export interface Subscribe extends Stripe {
  readonly type: 'subscribe';
  readonly id: number;
  /** The parent may have these bytes under another key. */
  readonly cid?: string;
  readonly isBackground: boolean;
  /** A small file may share its connection. */
  readonly isSmall: boolean;
}

export type Command =
  /** Reads the origin, from the first block that is missing. */
  | { readonly type: 'read'; readonly id: number; readonly maxConnections?: number }
  | Subscribe
  /** Ends a read or a subscription. */
  | { readonly type: 'cancel'; readonly id: number }
  /** From now on, background copies yield the link to this file. */
  | { readonly type: 'promote' }
  /** Looks for a sound copy in the cache. The answer is `stored` or `notFound`, unless `publish` comes first. */
  | { readonly type: 'lookUp'; readonly key: string }
  /** Gives the file its place in the cache. The answer is `stored` or `publishFailed`. */
  | { readonly type: 'publish'; readonly content: Content }
  /** Ends all work, and tells the callers. No event follows it. */
  | { readonly type: 'close'; readonly failure?: Failure };

export interface Progress {
  /** How many blocks from the start are here, and how many beyond the first gap. */
  readonly prefixBlocks: number;
  readonly scatteredBlocks: number;
}

export type DataEvent =
  /** Verified blocks have come. With no bytes, a block is still on its way, which is progress too. */
  | ({ readonly type: 'progress'; readonly bytes: number } & Progress)
  | { readonly type: 'timed'; readonly id: number; readonly sample: Sample }
  | { readonly type: 'parentFailed'; readonly id: number; readonly reason: string; readonly damaged: boolean }
  /** Every block is on disk, and this node's own digests give that content. */
  | { readonly type: 'complete'; readonly content: Content }
  /** The cache has the file under the transfer's key. */
  | { readonly type: 'stored'; readonly content: Content }
  | { readonly type: 'notFound' }
  | { readonly type: 'failed' | 'publishFailed'; readonly failure: Failure }
  /** This comes every TICK_MS. `writingMs` is how long the write that is under way has taken. */
  | { readonly type: 'tick'; readonly isWanted: boolean; readonly writingMs: number };

export const TICK_MS = 1000;

/** Moves one file's bytes. It gives its events to `Transfer.handle`, and never from within `send`. */
export interface DataPlane {
  send(command: Command): void;
}
