/** What simulated work has to queue for: each direction of a link, each agent's threads, and shared cores. */
import { Column, insert } from './column.ts';
import type { VirtualClock } from './time.ts';

/** Each device is a row, and serves one thing at a time, in the order of booking. */
export class Hardware {
  private readonly devices = { msPerUnit: new Column(), freeAtMs: new Column(), doneUnits: new Column() };
  private readonly sharedCores: number | undefined;

  /** With Infinity `cores`, each node is a machine of its own. */
  constructor(
    private readonly clock: VirtualClock,
    cores: number,
  ) {
    this.sharedCores = cores === Infinity ? undefined : this.add(1000 * cores);
  }

  /** A wire's units are bytes. */
  add(unitsPerSecond: number): number {
    return insert(this.devices, { msPerUnit: 1000 / unitsPerSecond });
  }

  addThread(): number {
    return this.add(1000);
  }

  /** Returns the first of them. The others are the rows that follow it. */
  addThreads(count: number): number | undefined {
    return Array.from({ length: count }, () => this.addThread())[0];
  }

  slowDown(device: number, factor: number): void {
    this.devices.msPerUnit.set(device, this.msFor(device, factor));
  }

  msFor(device: number, units: number): number {
    return units * this.devices.msPerUnit.get(device);
  }

  freeAtMs(device: number): number {
    return this.devices.freeAtMs.get(device);
  }

  doneUnits(device: number): number {
    return this.devices.doneUnits.get(device);
  }

  /** Returns when the work ends. */
  book(device: number, earliestMs: number, units: number): number {
    const endMs = Math.max(earliestMs, this.freeAtMs(device)) + this.msFor(device, units);
    this.devices.freeAtMs.set(device, endMs);
    this.devices.doneUnits.add(device, units);
    return endMs;
  }

  /** Work for a thread, from now on. */
  work(thread: number, costMs: number): number {
    const endMs = Math.max(this.book(thread, this.clock.nowMs, costMs), this.workAlone(costMs));
    this.devices.freeAtMs.set(thread, endMs);
    return endMs;
  }

  /** Work for a process of its own, from now on. */
  workAlone(costMs: number): number {
    const { nowMs } = this.clock;
    return Math.max(nowMs + costMs, this.sharedCores === undefined ? 0 : this.book(this.sharedCores, nowMs, costMs));
  }
}
