/** Records which locks this node has promised to keep each file for, and which locks have been released. */
import { EventEmitter } from 'node:events';
import * as v from 'valibot';
import type { Journal } from '../durability/journal.ts';

export const lockRecordSchema = v.object({
  id: v.string(),
  expiresAtMs: v.number(),
  /** Unset once the lock has been released. That is remembered, since a node that was away may still offer its copies. */
  held: v.optional(v.object({ cid: v.string(), copies: v.number() })),
});

export type LockRecord = v.InferOutput<typeof lockRecordSchema>;

/** The cluster is to keep this many copies of each of a lock's files, until then. */
export interface Lock {
  readonly id: string;
  readonly expiresAtMs: number;
  readonly copies: number;
}

export class Locks extends EventEmitter<{ changed: [cid: string] }> {
  /** By CID, and then by id. */
  private readonly locks = new Map<string, Map<string, Lock>>();

  constructor(
    private readonly journal: Pick<Journal<LockRecord>, 'all' | 'set' | 'delete'>,
    private readonly nowMs: () => number = Date.now,
  ) {
    super();
    for (const { id, expiresAtMs, held } of journal.all.values())
      if (held) this.index(held.cid, { id, expiresAtMs, copies: held.copies });
  }

  cids(): string[] {
    return [...this.locks.keys()];
  }

  all(): { lock: Lock; cids: string[] }[] {
    const byId = new Map<string, { lock: Lock; cids: string[] }>();
    for (const [cid, locks] of this.locks) {
      for (const [id, lock] of locks) if (!byId.get(id)?.cids.push(cid)) byId.set(id, { lock, cids: [cid] });
    }
    return [...byId.values()];
  }

  /** The locks that keep the file, and have not ended. */
  holding(cid: string): Lock[] {
    return [...(this.locks.get(cid)?.values() ?? [])].filter((lock) => this.isInForce(lock));
  }

  /** As of the last sweep. */
  has(cid: string): boolean {
    return this.locks.has(cid);
  }

  isReleased(id: string): boolean {
    return this.journal.all.has(id);
  }

  add(cid: string, lock: Lock): void {
    const { id, expiresAtMs, copies } = lock;
    const known = this.locks.get(cid)?.get(id);
    if (!this.isInForce(lock) || (known && known.expiresAtMs >= expiresAtMs)) return;
    this.journal.set(recordKey(id, cid), { id, expiresAtMs, held: { cid, copies } });
    this.index(cid, lock);
    this.emit('changed', cid);
  }

  /** Another node has taken over the promises on this file. */
  removeAllOn(cid: string): void {
    for (const id of this.locks.get(cid)?.keys() ?? []) this.remove(id, cid);
  }

  /** Returns how many files the lock kept here. */
  release({ id, expiresAtMs }: Omit<Lock, 'copies'>): number {
    const cids = this.cids().filter((cid) => this.locks.get(cid)?.has(id));
    const endMs = Math.max(expiresAtMs, this.locks.get(cids[0] ?? '')?.get(id)?.expiresAtMs ?? 0);
    for (const cid of cids) this.remove(id, cid);
    if (!this.isReleased(id)) this.journal.set(id, { id, expiresAtMs: endMs });
    return cids.length;
  }

  sweep(): void {
    const nowMs = this.nowMs();
    for (const { id, expiresAtMs, held } of this.journal.all.values()) {
      if (expiresAtMs > nowMs) continue;
      if (held) this.remove(id, held.cid);
      else this.journal.delete(id);
    }
  }

  private isInForce({ id, expiresAtMs }: Lock): boolean {
    return expiresAtMs > this.nowMs() && !this.isReleased(id);
  }

  private index(cid: string, lock: Lock): void {
    this.locks.set(cid, (this.locks.get(cid) ?? new Map()).set(lock.id, lock));
  }

  private remove(id: string, cid: string): void {
    const locks = this.locks.get(cid);
    this.journal.delete(recordKey(id, cid));
    if (locks?.delete(id) && locks.size === 0) this.locks.delete(cid);
    this.emit('changed', cid);
  }
}

function recordKey(id: string, cid: string): string {
  return `${id} ${cid}`;
}
