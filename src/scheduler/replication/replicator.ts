/**
 * Has other nodes take copies of what this node holds. Nodes that have the bytes are asked first, and only learn the
 * keys. Any further copies go to the members that the CID ranks highest, in zones that have no copy first. So two nodes
 * that replicate one file choose the same nodes.
 */

import type { ErrorCode } from '../../api/errors.ts';
import type { Peer } from '../../cluster/address.ts';
import type { Content } from '../../content/manifest.ts';
import { isReplicated, promiseKeyOf } from '../keys.ts';
import type { Announcer } from '../node/announcer.ts';
import type { Environment, Lock, TakeDone, TakeRequest } from '../scheduler-messages.ts';
import { FIND_HOLDERS_TIMEOUT_MS } from '../timing.ts';
import { WorkQueue } from './work-queue.ts';

/** This many files are replicated in the background at once, which hides the round trips of small ones. */
const BACKGROUND_FILES = 4;
/** A stopping agent looks at this many files at once. Most need no more than two round trips. */
const FILES_WHILE_STOPPING = 64;
/** If this many nodes have no room, the cluster is full, and asking on would dial all of it. */
const MAX_REFUSALS = 64;

export interface ReplicatingNode {
  readonly replicas: number;
  /** The keys of a stored file, other than its CID. */
  keysOf(cid: string): readonly string[];
}

export interface ReplicationRequest {
  readonly content: Content;
  /** How many other nodes are to have it. */
  readonly wanted: number;
  readonly urgency: NonNullable<TakeRequest['replica']>;
  /** Each of those nodes is to keep its copy for these locks. */
  readonly locks?: Lock[];
  readonly isLeaving?: boolean;
}

export interface ReplicationResult {
  readonly otherCopies: number;
  readonly refusals: readonly { readonly peer: Peer; readonly code: ErrorCode; readonly reason?: string }[];
}

export class Replicator {
  private readonly background = new WorkQueue<string>(BACKGROUND_FILES, (cid, done) =>
    this.replicateIfUseful(cid, this.node.replicas - 1, 'later', done),
  );

  constructor(
    private readonly env: Environment,
    private readonly announcer: Announcer,
    private readonly node: ReplicatingNode,
  ) {}

  /** This needs no timeout, since the peer's own work has one, and the membership notices if the peer dies. */
  requestTake(peer: Peer, file: TakeRequest, done: TakeDone): void {
    this.env.rpc.call(peer, { type: 'take', file }, (result) =>
      done(result ? result.failure : 'PEER_FAILED', result?.reason),
    );
  }

  /** The key's coordinator has found too few copies. */
  replicateInBackground(key: string): void {
    const content = this.announcer.contentOf(key);
    if (content) this.background.add([content.cid]);
  }

  /** Has one other node confirm that it has each file. A listed holder may be stopping too, and then declines. */
  replicateSoleCopies(cids: readonly string[], done: () => void): void {
    const queue = new WorkQueue<string>(FILES_WHILE_STOPPING, (cid, next) =>
      this.replicateIfUseful(cid, 1, 'now', next),
    );
    queue.add(cids, done);
  }

  /** Has one node that is not among `except` take the file, for a node that can reach none of its holders. */
  relay(content: Content, key: string, except: (id: string) => boolean, done: (otherCopies: number) => void): void {
    const candidates = this.env.mesh.rankedFor(content.cid).filter(({ id }) => !except(id));
    const file: TakeRequest = { content, keys: key === content.cid ? [] : [key], replica: 'now' };
    this.offer(file, candidates, 1, ({ otherCopies }) => done(otherCopies));
  }

  replicate(
    { content, wanted, urgency, locks, isLeaving }: ReplicationRequest,
    done: (result: ReplicationResult) => void,
  ): void {
    const { cid } = content;
    const offerAfter = (promised: readonly Peer[]) =>
      this.holdersAfter(promised, cid, wanted, (holders) => {
        const others = acrossZones(this.env.mesh.rankedFor(cid), [this.env.self, ...holders]);
        const keys = this.node.keysOf(cid).filter(isReplicated);
        // A last promised copy cannot wait until no task uses the links.
        const replica = locks && promised.length === 0 ? 'now' : urgency;
        this.offer({ content, keys, replica, locks, isLeaving }, [...holders, ...others], wanted, done);
      });
    if (wanted === 0 || this.env.mesh.memberCount === 1) done({ otherCopies: 0, refusals: [] });
    else if (locks) this.findHolders(promiseKeyOf(cid), wanted, offerAfter);
    else offerAfter([]);
  }

  /** A file whose keys no other node can ask for is of no use there. */
  private replicateIfUseful(
    cid: string,
    wanted: number,
    urgency: ReplicationRequest['urgency'],
    done: () => void,
  ): void {
    const [content, keys] = [this.announcer.contentOf(cid), this.node.keysOf(cid)];
    if (!content || (keys.length > 0 && !keys.some(isReplicated))) done();
    else this.replicate({ content, wanted, urgency }, done);
  }

  /** The given nodes, and if those are too few, others that have the file. */
  private holdersAfter(known: readonly Peer[], cid: string, wanted: number, done: (holders: Peer[]) => void): void {
    const isNew = ({ id }: Peer) => !known.some((peer) => peer.id === id);
    if (known.length >= wanted) done([...known]);
    else this.findHolders(cid, wanted, (holders) => done([...known, ...holders.filter(isNew)]));
  }

  /** No reply counts as no holders, which at worst makes a spare copy. */
  private findHolders(key: string, limit: number, done: (holders: Peer[]) => void): void {
    const coordinator = () => this.env.mesh.coordinatorOf(key);
    const request = { type: 'findHolders', key, limit } as const;
    this.env.rpc.call(coordinator, request, (result) => done(result?.holders ?? []), FIND_HOLDERS_TIMEOUT_MS);
  }

  /** Keeps `wanted` offers open or accepted, until the candidates run out. */
  private offer(
    file: TakeRequest,
    candidates: readonly Peer[],
    wanted: number,
    done: (result: ReplicationResult) => void,
  ): void {
    const queue = candidates.slice(0, wanted + MAX_REFUSALS);
    const refusals: ReplicationResult['refusals'][number][] = [];
    let [open, otherCopies] = [0, 0];
    const proceed = (): void => {
      for (const peer of queue.splice(0, wanted - otherCopies - open)) {
        open++;
        this.requestTake(peer, file, (code, reason) => {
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
