/** What keeps entries from eviction once their request has ended: links, names and processes. All outlive the agent. */
import { randomUUID } from 'node:crypto';
import { isDeepStrictEqual } from 'node:util';
import * as v from 'valibot';
import { provesNoLink } from '../../api/removed-link.ts';
import { SingleFlight } from '../../async/singleflight.ts';
import { processStart } from '../../os/process-id.ts';
import type { DiskStore } from '../disk-store.ts';
import { Journal } from '../durability/journal.ts';
import { type PinSet, UseCounts } from './pins.ts';
import { TaskPaths } from './task-paths.ts';

/** Even a hit writes a lease. This padding has room for those of several hundred tasks on a full disk. */
const JOURNAL_PADDING_BYTES = 256 * 1024;

const cids = v.array(v.string());
const leaseSchema = v.variant('type', [
  v.object({ type: v.literal('link'), cids, path: v.string(), target: v.string(), uid: v.optional(v.number()) }),
  v.object({ type: v.literal('name'), cids, name: v.string(), expiresAtMs: v.optional(v.number()) }),
  v.object({ type: v.literal('process'), cids, pid: v.number(), start: v.string() }),
]);

export type Lease = v.InferOutput<typeof leaseSchema>;

type LinkLease = Extract<Lease, { type: 'link' }>;

/** The requests whose clients may still be making a link. Each new request changes the ticket. */
interface LinkRequests {
  readonly requests: readonly PinSet[];
  readonly ticket: string;
}

export class Leases {
  /** As of the last sweep. */
  readonly leased = new UseCounts();
  readonly taskPaths = new TaskPaths();
  private readonly journal: Journal<Lease>;
  private readonly linkRequests = new WeakMap<Lease, LinkRequests>();
  private readonly sweeps = new SingleFlight<'all', void>();

  constructor(private readonly store: DiskStore) {
    const options = { onWrite: store.syncs.recordsSoon, paddingBytes: JOURNAL_PADDING_BYTES };
    this.journal = new Journal(store.layout.journal('leases'), leaseSchema, options);
  }

  /** Counts the leases in the journal, once the catalog can tell the current CIDs. */
  recover(): void {
    for (const [id, lease] of this.journal.all) {
      const cids = this.currentCids(lease.cids);
      if (!isDeepStrictEqual(cids, lease.cids)) this.journal.amend(id, { cids });
      this.count(lease, 1);
    }
  }

  all(): Iterable<Lease> {
    return this.journal.all.values();
  }

  get(id: string): Lease | undefined {
    return this.journal.get(id);
  }

  idsOn(cid: string): string[] {
    return [...this.journal.all].flatMap(([id, { cids }]) => (cids.includes(cid) ? [id] : []));
  }

  /** The link counts as present for as long as the request's pins last, since the client has yet to make it. */
  addLink(link: Omit<LinkLease, 'type'>, request: PinSet): void {
    const lease: Lease = { type: 'link', ...link };
    const known = this.journal.get(idOf(lease));
    if (known) this.store.trees.replaced.forgetLease(idOf(lease));
    else this.put(lease);
    const others = (known && this.linkRequests.get(known)?.requests.filter(({ isActive }) => isActive)) ?? [];
    this.linkRequests.set(known ?? lease, { requests: [...others, request], ticket: randomUUID() });
  }

  /** The links that a user has made, each with the ticket by which it can be reported gone. */
  linksOf(uid: number): (LinkLease & { ticket: string })[] {
    return [...this.all()].flatMap((lease) => {
      const ticket = this.ticketOf(lease);
      return lease.type === 'link' && lease.uid === uid && ticket !== undefined ? [{ ...lease, ticket }] : [];
    });
  }

  /** Does nothing if a request has come for the link since the ticket was given. */
  forgetLink(path: string, target: string, ticket: string): void {
    const id = idOf({ type: 'link', path, target, cids: [] });
    const lease = this.journal.get(id);
    if (lease && this.ticketOf(lease) === ticket) this.remove(id);
  }

  /** Adds to whatever a lease of the same name or process has already, and renews it. */
  extend(lease: Exclude<Lease, { type: 'link' }>): void {
    const known = this.journal.get(idOf(lease));
    const earlier = known && !hasExpired(known) ? known.cids : [];
    const extended = { ...lease, cids: this.currentCids([...earlier, ...lease.cids]) };
    if (!isDeepStrictEqual(extended, known)) this.put(extended);
  }

  release(name: string): boolean {
    const id = idOf({ type: 'name', name, cids: [] });
    const existed = this.journal.all.has(id);
    this.remove(id);
    return existed;
  }

  /** Forgets the leases that had ended when this was called. */
  sweep(): Promise<void> {
    return this.sweeps.joinNext('all', async () => {
      for (const [id, lease] of [...this.journal.all]) {
        const ticket = this.ticketOf(lease);
        if (ticket === undefined) continue;
        const ended = lease.type === 'link' ? await this.isUnlinked(lease.path, lease.target) : hasExpired(lease);
        // A request may have come for the same lease meanwhile.
        if (ended && this.journal.get(id) === lease && this.ticketOf(lease) === ticket) this.remove(id);
      }
    });
  }

  close(): void {
    this.journal.close();
  }

  private put(lease: Lease): void {
    const replaced = this.journal.get(idOf(lease));
    this.journal.set(idOf(lease), lease);
    this.count(lease, 1);
    this.count(replaced, -1);
  }

  private remove(id: string): void {
    this.count(this.journal.get(id), -1);
    this.journal.delete(id);
    this.store.trees.replaced.forgetLease(id);
  }

  private currentCids(cids: readonly string[]): string[] {
    return [...new Set(cids.map((cid) => this.store.catalog.currentCid(cid)))];
  }

  private count(lease: Lease | undefined, by: 1 | -1): void {
    for (const cid of lease?.cids ?? []) this.leased.change(cid, by);
  }

  /** Undefined while a request may be about to make the link. */
  private ticketOf(lease: Lease): string | undefined {
    const { requests = [], ticket = '' } = this.linkRequests.get(lease) ?? {};
    return requests.some(({ isActive }) => isActive) ? undefined : ticket;
  }

  /** Only "no such file" or another target ends a link's lease. Any other error, or no answer, means in use. */
  private isUnlinked(path: string, target: string): Promise<boolean> {
    return this.taskPaths.readlink(path).then((actual) => actual !== target, provesNoLink);
  }
}

/** A link to a new version gets its own lease, since the old link counts until the client has replaced it. */
function idOf(lease: Lease): string {
  if (lease.type === 'link') return `${lease.path}\0${lease.target}`;
  return lease.type === 'name' ? `name ${lease.name}` : `process ${lease.pid} ${lease.start}`;
}

function hasExpired(lease: Lease): boolean {
  if (lease.type === 'process') return processStart(lease.pid) !== lease.start;
  return lease.type === 'name' && (lease.expiresAtMs ?? Infinity) <= Date.now();
}
