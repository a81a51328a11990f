/**
 * Keeps the promise that a lock makes: the cluster has its files until it ends. A promised copy is announced under a key of
 * its own, so a coordinator counts those apart from copies that may be evicted. A node gives its copy up, for a task's room
 * or because it is stopping, only after another has confirmed that it keeps one.
 */

import { Alarm } from '../../async/clock.ts';
import type { Peer } from '../../cluster/address.ts';
import type { Content } from '../../content/manifest.ts';
import { REPLICA_CHECK_DELAY_MS } from '../coordinator/replica-check.ts';
import { promiseKeyOf } from '../keys.ts';
import type { Announcer } from '../node/announcer.ts';
import type { Environment, Lock, TakeDone, TakeRequest } from '../scheduler-messages.ts';
import type { ReplicationRequest, ReplicationResult, Replicator } from './replicator.ts';
import { WorkQueue } from './work-queue.ts';

const CONCURRENT_REPAIRS = 4;
/** A few nodes together take this many files at once. */
const CONCURRENT_DRAINS = 32;
/** A repair that found no room is tried again, ever less often. */
const MAX_REPAIR_PAUSE_MS = 5 * 60_000;
const DRAIN_RETRY_MS = 500;
const RELEASE_TIMEOUT_MS = 10_000;

/** The locks that this node's copies are promised to. The store keeps them across restarts. */
export interface LockTable {
  on(event: 'changed', listener: (cid: string) => void): void;
  cids(): string[];
  holding(cid: string): Lock[];
  isReleased(id: string): boolean;
  add(cid: string, lock: Lock): void;
  removeAllOn(cid: string): void;
  /** Returns how many files the lock held here. */
  release(lock: Omit<Lock, 'copies'>): number;
}

export interface PromisingNode {
  readonly locks: LockTable;
  /** Calls back while the file is still pinned. */
  take(file: TakeRequest, done: TakeDone): void;
  /** Calls back once the file and its locks would survive a power cut. */
  sync(cid: string, done: TakeDone): void;
}

export class PromisedCopies {
  /** The files that this node is trying to give up, and whether anyone has come to rely on its copy meanwhile. */
  private readonly handOvers = new Map<string, { isReliedOn: boolean; callers: ((hasEnded: boolean) => void)[] }>();
  private readonly repairs = new WorkQueue<string>(CONCURRENT_REPAIRS, (cid, done) => this.repairNow(cid, done));
  /** The files whose last repair left too few copies. */
  private readonly underReplicated = new Set<string>();
  private readonly retrying: Alarm;
  private repairPauseMs = REPLICA_CHECK_DELAY_MS.loss;

  constructor(
    private readonly env: Environment,
    private readonly announcer: Announcer,
    private readonly replicator: Replicator,
    private readonly node: PromisingNode,
  ) {
    this.retrying = new Alarm(env.clock);
    node.locks.on('changed', (cid) => this.announce(cid));
  }

  /**
   * Keeps the file's promise key in line with its copy and its locks. The copies are then counted, since others may have
   * been lost or released while this node was away.
   */
  announce(cid: string): void {
    const content = this.announcer.contentOf(cid);
    const wantedCopies = content ? this.wantedCopies(cid) : 0;
    if (content && wantedCopies > 0)
      this.announcer.add(promiseKeyOf(cid), content, { wantedCopies, checkReplicas: 'loss' });
    else this.announcer.remove(promiseKeyOf(cid), true);
  }

  /** Has `lock.copies` nodes keep a file that this node has pinned. With `keepsOwn`, this node is one of them. */
  place(content: Content, lock: Lock, keepsOwn: boolean, done: (result: ReplicationResult) => void): void {
    if (keepsOwn) this.keep(content.cid, [lock]);
    const wanted = lock.copies - Number(keepsOwn);
    this.replicator.replicate({ content, wanted, locks: [lock], urgency: 'now' }, (result) => {
      if (result.otherCopies < wanted) this.repairLater(content.cid);
      done(result);
    });
  }

  keep(cid: string, locks: readonly Lock[]): void {
    const attempt = this.handOvers.get(cid);
    if (attempt) attempt.isReliedOn = true;
    for (const lock of locks) this.node.locks.add(cid, lock);
  }

  take(from: Peer, file: TakeRequest, locks: readonly Lock[], done: TakeDone): void {
    const { cid } = file.content;
    const released = locks.filter(({ id }) => this.node.locks.isReleased(id));
    for (const lock of released) this.release(from, lock, () => {});
    if (released.length === locks.length) {
      done('NOT_FOUND', 'the lock has been released');
      return;
    }
    this.node.take(file, (failure, reason) => {
      if (failure) return done(failure, reason);
      // Of two nodes that ask each other to keep a file, only one is to succeed.
      if (this.handOvers.has(cid) && from.id > this.env.self.id) return done('NO_ROOM', 'a task there needs the room');
      this.keep(cid, locks);
      this.announcer.announceNow([promiseKeyOf(cid)]);
      this.node.sync(cid, done);
    });
  }

  /**
   * Has other nodes replace this one's copy as far as they can, and ends its promises if any keeps the file. Calls back
   * with whether they have ended.
   */
  handOver(cid: string, done: (hasEnded: boolean) => void): void {
    if (this.handOvers.get(cid)?.callers.push(done)) return;
    const attempt = { isReliedOn: false, callers: [done] };
    this.handOvers.set(cid, attempt);
    const offer = (): void =>
      this.replicate(cid, { wanted: this.wantedCopies(cid), urgency: 'now' }, (otherCopies) => {
        // The node that has answered may since have given up its own copy, in reliance on this one.
        if (attempt.isReliedOn) {
          attempt.isReliedOn = false;
          return offer();
        }
        this.handOvers.delete(cid);
        if (otherCopies > 0) this.node.locks.removeAllOn(cid);
        for (const caller of attempt.callers) caller(this.wantedCopies(cid) === 0);
      });
    offer();
  }

  /**
   * Has the other nodes replace every promised copy here. A last copy is offered again until `returnedByMs`, since
   * the members that could take it may be restarting. Calls back with how many files are then on no other node.
   */
  drain(returnedByMs: number, done: (soleCopyCount: number) => void): void {
    const { clock } = this.env;
    const soleCopies: string[] = [];
    const queue = new WorkQueue<string>(CONCURRENT_DRAINS, (cid, next) =>
      this.replicate(cid, { wanted: this.wantedCopies(cid), urgency: 'now', isLeaving: true }, (otherCopies) => {
        if (otherCopies === 0 && this.announcer.contentOf(promiseKeyOf(cid))) soleCopies.push(cid);
        next();
      }),
    );
    const conclude = () => {
      if (soleCopies.length === 0 || clock.nowMs() >= returnedByMs) done(soleCopies.length);
      else clock.after(DRAIN_RETRY_MS, () => queue.add(soleCopies.splice(0), conclude));
    };
    queue.add(this.node.locks.cids(), conclude);
  }

  /** The coordinator of the file's promise key has found too few promised copies. */
  repair(cid: string): void {
    this.repairs.add([cid]);
  }

  /** Calls back with how many files the lock held on the member, or with nothing if that does not answer. */
  release(member: Peer, { id, expiresAtMs }: Omit<Lock, 'copies'>, done: (fileCount?: number) => void): void {
    const request = { type: 'releaseLock', id, expiresAtMs } as const;
    this.env.rpc.call(member, request, (result) => done(result?.fileCount), RELEASE_TIMEOUT_MS);
  }

  /** The newcomer may have room where the others had none. */
  memberArrived(): void {
    if (this.repairPauseMs > REPLICA_CHECK_DELAY_MS.loss) this.retrying.clear();
    this.repairPauseMs = REPLICA_CHECK_DELAY_MS.loss;
    this.retrySoon();
  }

  stop(): void {
    this.retrying.clear();
  }

  private wantedCopies(cid: string): number {
    return this.node.locks.holding(cid).reduce((most, { copies }) => Math.max(most, copies), 0);
  }

  private replicate(
    cid: string,
    request: Omit<ReplicationRequest, 'content' | 'locks'>,
    done: (otherCopies: number) => void,
  ): void {
    const [content, locks] = [this.announcer.contentOf(cid), this.node.locks.holding(cid)];
    if (!content || locks.length === 0) done(0);
    else this.replicator.replicate({ ...request, content, locks }, ({ otherCopies }) => done(otherCopies));
  }

  private repairNow(cid: string, done: () => void): void {
    this.replicate(cid, { wanted: this.wantedCopies(cid) - 1, urgency: 'later' }, (otherCopies) => {
      if (this.announcer.contentOf(cid) && 1 + otherCopies < this.wantedCopies(cid)) this.repairLater(cid);
      done();
    });
  }

  private repairLater(cid: string): void {
    this.underReplicated.add(cid);
    this.retrySoon();
  }

  private retrySoon(): void {
    if (this.underReplicated.size === 0) return;
    this.retrying.ensure(this.repairPauseMs, () => {
      const cids = [...this.underReplicated];
      this.underReplicated.clear();
      this.repairPauseMs = Math.min(MAX_REPAIR_PAUSE_MS, 2 * this.repairPauseMs);
      this.repairs.add(cids, () => {
        if (this.underReplicated.size === 0) this.repairPauseMs = REPLICA_CHECK_DELAY_MS.loss;
      });
    });
  }
}
