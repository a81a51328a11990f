/**
 * The members that have lately gone, and may be back. While some may, or others are still arriving, the cluster cannot
 * know that nobody has a file.
 */

import type { Clock } from '../../async/clock.ts';
import { type Address, formatAddress } from '../../cluster/address.ts';
import { RESTART_MS } from '../timing.ts';

/** Agents that are started together come up within this time of each other. */
const ARRIVALS_MS = 5000;
/** A seed that has lost its cache knows nobody until a member greets it. */
const GREETING_MS = 2500;
/** A machine that reboots refuses connections for part of that time, and so does a pod whose image is being pulled. */
const SLOW_RESTART_MS = 2 * 60_000;
/** A machine reboots in less time than this. */
const FORGET_MS = 10 * 60_000;

export class Departures {
  /** Members are kept by address, since a restart gives a new id. The oldest comes first. */
  private readonly absent = new Map<string, { address: Address; sinceMs: number }>();
  private lastArrivalMs = -Infinity;
  private joinedAtMs = -Infinity;

  constructor(private readonly clock: Clock) {}

  /** When the members that have gone have had time to restart. */
  get returnedByMs(): number {
    return ([...this.absent.values()].at(-1)?.sinceMs ?? -Infinity) + RESTART_MS;
  }

  get isStable(): boolean {
    return this.clock.nowMs() >= Math.max(this.returnedByMs, this.lastArrivalMs + ARRIVALS_MS);
  }

  /** This agent has only just started, and its cluster may not have found it yet. */
  get mayBeUndiscovered(): boolean {
    return this.clock.nowMs() < this.joinedAtMs + GREETING_MS;
  }

  /** Whether the member went so lately that it may be back, though nothing listens at its address. */
  mayBeRestarting(address: Address): boolean {
    return this.clock.nowMs() < (this.absent.get(formatAddress(address))?.sinceMs ?? -Infinity) + SLOW_RESTART_MS;
  }

  /** The latest comes first. */
  addresses(): Address[] {
    this.forgetOld();
    return Array.from(this.absent.values(), ({ address }) => address).reverse();
  }

  joined(self: Address): void {
    this.joinedAtMs = this.clock.nowMs();
    this.arrived(self);
  }

  arrived(address: Address): void {
    this.absent.delete(formatAddress(address));
    this.lastArrivalMs = this.clock.nowMs();
  }

  left(address: Address): void {
    const name = formatAddress(address);
    if (!this.absent.has(name)) this.absent.set(name, { address, sinceMs: this.clock.nowMs() });
    this.forgetOld();
  }

  private forgetOld(): void {
    for (const [name, { sinceMs }] of this.absent) {
      if (this.clock.nowMs() - sinceMs < FORGET_MS) return;
      this.absent.delete(name);
    }
  }
}
