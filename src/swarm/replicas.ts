/** The copies that this node keeps for the cluster, and those that it has other nodes keep for locks. */
import { setTimeout as sleep } from 'node:timers/promises';
import pMap from 'p-map';
import type { Logger } from 'pino';
import { DcacheError, describeCode } from '../api/errors.ts';
import { deadline, unlessAborted } from '../async/waiting.ts';
import { formatAddress, type Peer } from '../cluster/address.ts';
import type { ControlPlane } from '../scheduler/control-plane.ts';
import { isCidKey } from '../scheduler/keys.ts';
import type { ReplicationResult } from '../scheduler/replication/replicator.ts';
import type { TakeRequest } from '../scheduler/scheduler-messages.ts';
import { contentOf } from '../store/entries/catalog.ts';
import type { Entry } from '../store/entries/entry.ts';
import type { Lock } from '../store/retention/locks.ts';
import type { PinSet } from '../store/retention/pins.ts';
import type { Store } from '../store/store.ts';
import { Download } from './download.ts';
import type { Downloads } from './downloads.ts';

/** How long a stopping agent spends on what only it has, and no lock holds. The copy stays on its disk in any case. */
const SOLE_COPIES_TIMEOUT_MS = 3000;
/** With more, the answers would crowd out the messages of running transfers. */
const CONCURRENT_RELEASES = 64;
const POLL_MS = 100;

export interface Placement {
  readonly copies: number;
  /** How many nodes should have been able to take one. */
  readonly nodeCount: number;
  /** Why there are not more. */
  readonly obstacles: string[];
}

export class Replicas {
  constructor(
    private readonly control: ControlPlane,
    private readonly downloads: Downloads,
    private readonly store: Store,
    /** This is false with `--no-hold`. */
    private readonly takesReplicas: boolean,
    private readonly stopping: AbortSignal,
    private readonly log: Logger,
  ) {}

  /** Leaves the copy pinned by `pins`. */
  async take({ content: { cid, sizeBytes }, replica, locks }: TakeRequest, pins: PinSet): Promise<Entry> {
    const signal = this.stopping;
    if (!isCidKey(cid)) throw new DcacheError('USAGE', `${cid} is no CID`);
    if (!this.takesReplicas && (locks || !this.store.catalog.entries.has(cid)))
      throw new DcacheError('FORBIDDEN', 'it takes no replicas');
    const request = { key: cid, label: `a replica of ${cid}`, fileName: 'replica', sizeBytes, replica };
    const found = await this.downloads.find(request, { pins, signal });
    return found instanceof Download ? found.wait(pins, signal) : found;
  }

  /** Has as many nodes as the lock wants keep a pinned entry, or as many as will. */
  async place(entry: Entry, lock: Lock, signal: AbortSignal): Promise<Placement> {
    const { control, takesReplicas } = this;
    const unlessEnded = <T>(work: Promise<T>) => unlessAborted(unlessAborted(work, this.stopping), signal);
    const syncOwnCopy = async () => this.store.locks.has(entry.cid) && this.store.sync(entry.cid);
    await unlessEnded(control.joined());
    while (control.mesh.memberCount < lock.copies && control.departures.mayBeUndiscovered)
      await unlessEnded(sleep(POLL_MS));
    control.announcer.announceNow([entry.cid, ...entry.keys]);
    const placed = new Promise<ReplicationResult>((resolve) =>
      control.promisedCopies.place(contentOf(entry), lock, takesReplicas, resolve),
    );
    const [{ otherCopies, refusals }] = await unlessEnded(Promise.all([placed, syncOwnCopy()]));
    const unwilling = refusals.filter(({ code }) => code === 'FORBIDDEN' || code === 'NO_AGENT');
    const missing = this.missingIfCutOff();
    const nodeCount = control.mesh.memberCount - unwilling.length - Number(!takesReplicas) + missing.length;
    // Where no node takes replicas, this one must.
    if (nodeCount <= 0) {
      control.promisedCopies.keep(entry.cid, [lock]);
      await unlessEnded(syncOwnCopy());
    }
    return {
      copies: otherCopies + Number(takesReplicas || nodeCount <= 0),
      nodeCount: Math.max(1, nodeCount),
      obstacles: [
        ...refusals.map(({ peer, code, reason }) => `${formatAddress(peer)}: ${reason ?? describeCode(code)}`),
        ...missing.map((address) => `${address}: this node cannot reach it`),
      ],
    };
  }

  /** Ends the lock on every member. One that is away hears of that when it next offers one of the lock's files. */
  async release(lock: Omit<Lock, 'copies'>): Promise<{ released: boolean; unanswered: string[] }> {
    const { control } = this;
    await control.joined();
    const ask = (member: Peer) =>
      new Promise<number | undefined>((resolve) => control.promisedCopies.release(member, lock, resolve));
    const members = control.mesh.members();
    const fileCounts = await pMap(members, ask, { concurrency: CONCURRENT_RELEASES });
    // By address, since an agent's earlier run may still count as a member.
    const answered = new Set(members.filter((_, index) => fileCounts[index] !== undefined).map(formatAddress));
    const all = new Set([...members, ...control.departures.addresses()].map(formatAddress));
    return { released: fileCounts.some(Boolean), unanswered: [...all].filter((address) => !answered.has(address)) };
  }

  /** Resolves with whether this node's promises on the file have ended, since another node keeps it. */
  giveUp(cid: string): Promise<boolean> {
    if (!this.control.hasJoined || this.control.mesh.memberCount === 1) return Promise.resolve(false);
    return new Promise((resolve) => this.control.promisedCopies.handOver(cid, resolve));
  }

  /** Has other nodes replace this one's copies, until the signal aborts. */
  async drain(signal: AbortSignal): Promise<void> {
    const { control, log } = this;
    const fileCount = this.store.locks.cids().length;
    if (fileCount > 0) log.info({ fileCount }, 'having other nodes make up for the locked files here');
    const drained = new Promise<number>((resolve) => control.drain(resolve));
    const replicated = new Promise<void>((resolve) => control.replicateSoleCopies(resolve));
    const [soleCopyCount] = await Promise.all([
      unlessAborted(drained, signal).catch(() =>
        log.warn('stopping before all locked files have their copies again; keep this cache'),
      ),
      deadline(replicated, SOLE_COPIES_TIMEOUT_MS, () => new Error('too slow'), signal).catch(() =>
        log.warn('stopping before other nodes have taken all that only this node has'),
      ),
    ]);
    if (soleCopyCount)
      log.warn({ fileCount: soleCopyCount }, 'no other node would keep some locked files; keep this cache');
  }

  /** A node that knows no majority of its cluster is more likely cut off than the cluster is to have shrunk. */
  private missingIfCutOff(): string[] {
    const { mesh, departures } = this.control;
    const absent = departures.addresses().map(formatAddress);
    const seeds = mesh.memberCount === 1 ? mesh.seeds.problems.keys() : [];
    const missing = [...new Set([...absent, ...seeds])];
    return missing.length >= mesh.memberCount ? missing : [];
  }
}
