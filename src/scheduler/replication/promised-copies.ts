/**
 * Keeps the promise that a lock makes: the cluster has its files until it ends. A promised copy is announced under a key of
 * its own, so a coordinator counts those apart from copies that may be evicted. A node gives its copy up, for a task's room
 * or because it is stopping, only after another has confirmed that it keeps one.
 */

import { Alarm } from '../../async/clock.ts';
import type { Peer } from '../../cluster/address.ts';
import type { TakeRequest } from '../../cluster/member-requests.ts';
import type { MessageOf } from '../../cluster/messages.ts';
import { Requests } from '../../cluster/rpc.ts';
import type { Environment } from '../../cluster/view.ts';
import type { Content } from '../../content/manifest.ts';
import type { Lock, Locks } from '../../store/retention/locks.ts';
import { RECOUNT_DELAY_MS } from '../coordinator/replica-check.ts';
import { retentionKeyOf } from '../keys.ts';
import type { Announcer } from '../node/announcer.ts';
import type { ErrandDone } from './replicate-requests.ts';
import type { Replicator, Spread, SpreadRequest } from './replicator.ts';
import { WorkQueue } from './work-queue.ts';

const CONCURRENT_REPAIRS = 4;
/** As many as one node takes at once, for each of a few nodes. */
const CONCURRENT_DRAINS = 32;
/** A repair that found no room is tried again, ever less often. */
const MAX_REPAIR_PAUSE_MS = 5 * 60_000;
const DRAIN_RETRY_MS = 500;
const RELEASE_TIMEOUT_MS = 10_000;

export interface RetainingNode {
  readonly locks: Locks;
  /** Calls back while the file is still pinned. */
  runErrand(errand: TakeRequest, done: ErrandDone): void;
  /** Calls back once the file and its locks would survive a power cut. */
  sync(cid: string, done: ErrandDone): void;
}

export class Retention {
  readonly releases: Requests<MessageOf<'lockReleased'>>;
  /** The files that this node is trying to give up, and whether anyone has come to rely on its copy meanwhile. */
  private readonly givingUp = new Map<string, { isReliedOn: boolean }>();
  private readonly repairs = new WorkQueue<string>(CONCURRENT_REPAIRS, (cid, done) => this.repairNow(cid, done));
  /** The files whose last repair left too few copies. */
  private readonly short = new Set<string>();
  private readonly retrying: Alarm;
  private repairPauseMs = RECOUNT_DELAY_MS.loss;

  constructor(
    private readonly env: Environment,
    private readonly announcer: Announcer,
    private readonly replicator: Replicator,
    private readonly node: RetainingNode,
  ) {
    this.releases = new Requests(env, RELEASE_TIMEOUT_MS);
    this.retrying = new Alarm(env.clock);
    node.locks.on('changed', (cid) => this.announce(cid));
  }

  /**
   * Keeps the file's retention key in line with its copy and its locks. The copies are then counted, since others may have
   * been lost or released while this node was away.
   */
  announce(cid: string): void {
    const content = this.announcer.contentOf(cid);
    const wantedCopies = content ? this.wantedCopies(cid) : 0;
    if (content && wantedCopies > 0)
      this.announcer.add(retentionKeyOf(cid), content, { wantedCopies, recount: 'loss' });
    else this.announcer.remove(retentionKeyOf(cid), true);
  }

  /** Has `lock.copies` nodes keep a file that this node has pinned. With `keepsOwn`, this node is one of them. */
  place(content: Content, lock: Lock, keepsOwn: boolean, done: (spread: Spread) => void): void {
    if (keepsOwn) this.keep(content.cid, [lock]);
    const wanted = lock.copies - Number(keepsOwn);
    this.replicator.spread({ content, wanted, locks: [lock], urgency: 'now' }, (spread) => {
      if (spread.otherCopies < wanted) this.repairLater(content.cid);
      done(spread);
    });
  }

  keep(cid: string, locks: readonly Lock[]): void {
    const attempt = this.givingUp.get(cid);
    if (attempt) attempt.isReliedOn = true;
    for (const lock of locks) this.node.locks.add(cid, lock);
  }

  /** Takes a copy that comes with locks. */
  take(from: Peer, errand: TakeRequest, locks: readonly Lock[], done: ErrandDone): void {
    const { cid } = errand.content;
    const released = locks.filter(({ id }) => this.node.locks.isReleased(id));
    for (const lock of released) this.release(from, lock, () => {});
    if (released.length === locks.length) {
      done('NOT_FOUND', 'the lock has been released');
      return;
    }
    this.node.runErrand(errand, (failure, reason) => {
      if (failure) return done(failure, reason);
      // Of two nodes that ask each other to keep a file, only one is to succeed.
      if (this.givingUp.has(cid) && from.id > this.env.self.id) return done('NO_ROOM', 'a task there needs the room');
      this.keep(cid, locks);
      this.announcer.announceNow([retentionKeyOf(cid)]);
      this.node.sync(cid, done);
    });
  }

  /**
   * Has other nodes make up for this one's copy as far as they can, and ends its promises if any keeps the file. Calls back
   * with whether they have ended. The caller makes one attempt at a time for each file.
   */
  giveUp(cid: string, done: (hasEnded: boolean) => void): void {
    const attempt = { isReliedOn: false };
    this.givingUp.set(cid, attempt);
    this.spread(cid, { wanted: this.wantedCopies(cid), urgency: 'now' }, (otherCopies) => {
      this.givingUp.delete(cid);
      // The node that has answered may since have given up its own copy, for this one.
      if (attempt.isReliedOn) return this.giveUp(cid, done);
      if (otherCopies > 0) this.node.locks.removeAllOn(cid);
      done(this.wantedCopies(cid) === 0);
    });
  }

  /**
   * Has the other nodes make up for every promised copy here. A last copy is offered again until `returnedByMs`, since
   * the members that could take it may be restarting. Calls back with how many files are then on no other node.
   */
  drain(returnedByMs: number, done: (strandedCount: number) => void): void {
    const { clock } = this.env;
    const stranded: string[] = [];
    const queue = new WorkQueue<string>(CONCURRENT_DRAINS, (cid, next) =>
      this.spread(cid, { wanted: this.wantedCopies(cid), urgency: 'now', isLeaving: true }, (otherCopies) => {
        if (otherCopies === 0 && this.announcer.contentOf(retentionKeyOf(cid))) stranded.push(cid);
        next();
      }),
    );
    const conclude = () => {
      if (stranded.length === 0 || clock.nowMs() >= returnedByMs) done(stranded.length);
      else clock.after(DRAIN_RETRY_MS, () => queue.add(stranded.splice(0), conclude));
    };
    queue.add(this.node.locks.cids(), conclude);
  }

  /** The coordinator of the file's retention key has found too few promised copies. */
  repair(cid: string): void {
    this.repairs.add([cid]);
  }

  /** Calls back with how many files the lock held on the member, or with nothing if that does not answer. */
  release(member: Peer, { id, expiresAtMs }: Omit<Lock, 'copies'>, done: (fileCount?: number) => void): void {
    this.releases.send(
      member,
      (ticket) => ({ type: 'releaseLock', ticket, id, expiresAtMs }),
      (reply) => done(reply?.fileCount),
    );
  }

  receiveRelease(from: Peer, { ticket, id, expiresAtMs }: MessageOf<'releaseLock'>): void {
    this.env.send(from, { type: 'lockReleased', ticket, fileCount: this.node.locks.release({ id, expiresAtMs }) });
  }

  /** It may have room for what the others had none for. */
  memberArrived(): void {
    if (this.repairPauseMs > RECOUNT_DELAY_MS.loss) this.retrying.clear();
    this.repairPauseMs = RECOUNT_DELAY_MS.loss;
    this.retrySoon();
  }

  stop(): void {
    this.retrying.clear();
  }

  private wantedCopies(cid: string): number {
    return this.node.locks.holding(cid).reduce((most, { copies }) => Math.max(most, copies), 0);
  }

  private spread(
    cid: string,
    request: Omit<SpreadRequest, 'content' | 'locks'>,
    done: (otherCopies: number) => void,
  ): void {
    const [content, locks] = [this.announcer.contentOf(cid), this.node.locks.holding(cid)];
    if (!content || locks.length === 0) done(0);
    else this.replicator.spread({ ...request, content, locks }, ({ otherCopies }) => done(otherCopies));
  }

  private repairNow(cid: string, done: () => void): void {
    this.spread(cid, { wanted: this.wantedCopies(cid) - 1, urgency: 'later' }, (otherCopies) => {
      if (this.announcer.contentOf(cid) && 1 + otherCopies < this.wantedCopies(cid)) this.repairLater(cid);
      done();
    });
  }

  private repairLater(cid: string): void {
    this.short.add(cid);
    this.retrySoon();
  }

  private retrySoon(): void {
    if (this.short.size === 0) return;
    this.retrying.ensure(this.repairPauseMs, () => {
      const cids = [...this.short];
      this.short.clear();
      this.repairPauseMs = Math.min(MAX_REPAIR_PAUSE_MS, 2 * this.repairPauseMs);
      this.repairs.add(cids, () => {
        if (this.short.size === 0) this.repairPauseMs = RECOUNT_DELAY_MS.loss;
      });
    });
  }
}
