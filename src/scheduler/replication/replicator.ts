/**
 * Has other nodes take copies of what this node holds. Nodes that have the bytes are asked first, and only learn the
 * keys; the shortfall goes to the CID's holders on the ring, in zones that have no copy first. So two nodes that spread
 * one file choose the same nodes.
 */

import type { ErrorCode } from '../../api/errors.ts';
import type { Peer } from '../../cluster/address.ts';
import type { TakeRequest } from '../../cluster/member-requests.ts';
import type { Environment, View } from '../../cluster/view.ts';
import type { Content } from '../../content/manifest.ts';
import type { Lock } from '../../store/retention/locks.ts';
import { isReplicated, retentionKeyOf } from '../keys.ts';
import type { Census } from './holder-lookup.ts';
import type { Errands } from './replicate-requests.ts';
import { WorkQueue } from './work-queue.ts';

/** Files being spread in the background: enough to hide the round trips of small ones. */
const BACKGROUND_FILES = 4;
/** Files being looked at by an agent that is stopping. Most need no more than two round trips. */
const PARTING_FILES = 64;
/** If this many nodes have no room, the cluster is full, and asking on would dial all of it. */
const MAX_REFUSALS = 64;

/** What this node has. */
export interface Holdings {
  contentOf(key: string): Content | undefined;
  /** The keys other than the CID itself. */
  keysOf(cid: string): readonly string[];
}

export interface SpreadRequest {
  readonly content: Content;
  /** How many other nodes are to have it. */
  readonly wanted: number;
  readonly urgency: NonNullable<TakeRequest['replica']>;
  /** Each of those nodes is to keep its copy for these. */
  readonly locks?: Lock[];
  readonly isLeaving?: boolean;
}

export interface Spread {
  readonly otherCopies: number;
  readonly refusals: readonly { readonly peer: Peer; readonly code: ErrorCode; readonly reason?: string }[];
}

export class Replicator {
  private readonly background = new WorkQueue<string>(BACKGROUND_FILES, (cid, done) =>
    this.spreadIfWorthKeeping(cid, this.replicas - 1, 'later', done),
  );

  constructor(
    private readonly env: Environment,
    private readonly view: View,
    private readonly census: Census,
    private readonly errands: Errands,
    private readonly holdings: Holdings,
    private readonly replicas: number,
  ) {}

  /** The key's coordinator has found too few copies. */
  later(key: string): void {
    const content = this.holdings.contentOf(key);
    if (content) this.background.add([content.cid]);
  }

  /** Has one other node vouch for each file. A listed holder may be stopping too, and then declines. */
  handOn(cids: readonly string[], done: () => void): void {
    new WorkQueue<string>(PARTING_FILES, (cid, next) => this.spreadIfWorthKeeping(cid, 1, 'now', next)).add(cids, done);
  }

  /** Has one node that is not among `except` take the file, for a node that can reach none of its holders. */
  relay(content: Content, key: string, except: (id: string) => boolean, done: (otherCopies: number) => void): void {
    const candidates = this.view.holdersFor(content.cid).filter(({ id }) => !except(id));
    const errand: TakeRequest = { content, keys: key === content.cid ? [] : [key], replica: 'now' };
    this.offer(errand, candidates, 1, ({ otherCopies }) => done(otherCopies));
  }

  spread({ content, wanted, urgency, locks, isLeaving }: SpreadRequest, done: (spread: Spread) => void): void {
    const { cid } = content;
    const offerAfter = (keepers: readonly Peer[]) =>
      this.holdersAfter(keepers, cid, wanted, (holders) => {
        const others = acrossZones(this.view.holdersFor(cid), [this.env.self, ...holders]);
        const keys = this.holdings.keysOf(cid).filter(isReplicated);
        // A last promised copy cannot wait until no task uses the links.
        const replica = locks && keepers.length === 0 ? 'now' : urgency;
        this.offer({ content, keys, replica, locks, isLeaving }, [...holders, ...others], wanted, done);
      });
    if (wanted === 0 || this.view.memberCount === 1) done({ otherCopies: 0, refusals: [] });
    else if (locks) this.census.ask(retentionKeyOf(cid), wanted, offerAfter);
    else offerAfter([]);
  }

  /** A file whose keys no other node can ask for is of no use there. */
  private spreadIfWorthKeeping(cid: string, wanted: number, urgency: SpreadRequest['urgency'], done: () => void): void {
    const [content, keys] = [this.holdings.contentOf(cid), this.holdings.keysOf(cid)];
    if (!content || (keys.length > 0 && !keys.some(isReplicated))) done();
    else this.spread({ content, wanted, urgency }, done);
  }

  /** The given nodes, and if those are too few, others that have the file. */
  private holdersAfter(known: readonly Peer[], cid: string, wanted: number, done: (holders: Peer[]) => void): void {
    const isNew = ({ id }: Peer) => !known.some((peer) => peer.id === id);
    if (known.length >= wanted) done([...known]);
    else this.census.ask(cid, wanted, (holders) => done([...known, ...holders.filter(isNew)]));
  }

  /** Keeps `wanted` offers open or accepted, until the candidates run out. */
  private offer(
    errand: TakeRequest,
    candidates: readonly Peer[],
    wanted: number,
    done: (spread: Spread) => void,
  ): void {
    const queue = candidates.slice(0, wanted + MAX_REFUSALS);
    const refusals: Spread['refusals'][number][] = [];
    let [open, otherCopies] = [0, 0];
    const proceed = (): void => {
      for (const peer of queue.splice(0, wanted - otherCopies - open)) {
        open++;
        this.errands.send(peer, errand, (code, reason) => {
          open--;
          if (code) refusals.push({ peer, code, reason });
          else otherCopies++;
          // The file is gone, and the next candidate would find the same.
          if (code === 'NOT_FOUND') queue.length = 0;
          proceed();
        });
      }
      if (open === 0) done({ otherCopies, refusals });
    };
    proceed();
  }
}

/** The members that have no copy, in an order that keeps the zones' numbers of copies even. */
function acrossZones(ranked: readonly Peer[], holders: readonly Peer[]): Peer[] {
  const taken = new Set(holders.map(({ id }) => id));
  const copies = new Map<string | undefined, number>();
  const turns = [...holders, ...ranked.filter(({ id }) => !taken.has(id))].map((peer) => {
    const turn = copies.get(peer.zone) ?? 0;
    copies.set(peer.zone, turn + 1);
    return { peer, turn };
  });
  return turns
    .slice(holders.length)
    .sort((a, b) => a.turn - b.turn)
    .map(({ peer }) => peer);
}
