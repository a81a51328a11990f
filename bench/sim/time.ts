/** Virtual time. Events of one instant come in no particular order, but always in the same one. */
import { Column } from './column.ts';

type Action = (row: number) => void;

export class VirtualClock {
  nowMs = 0;
  /** A heap of numbers, with four children to a node: a large run has hundreds of millions of events. */
  private readonly times = new Column();
  private readonly slots = new Column();
  private size = 0;
  /** By slot. The free slots are those beyond the heap's end. */
  private readonly actions: Action[] = [];
  private readonly rows = new Column();

  /** Many events can share one action, if each has its `row`. */
  at(timeMs: number, action: Action, row = 0): void {
    const { times, slots } = this;
    let index = this.size++;
    if (index === this.actions.length) for (const column of [times, slots, this.rows]) column.push(index);
    const slot = slots.get(index);
    this.actions[slot] = action;
    this.rows.set(slot, row);
    for (let parent = (index - 1) >> 2; index > 0 && times.get(parent) > timeMs; parent = (index - 1) >> 2) {
      this.put(index, times.get(parent), slots.get(parent));
      index = parent;
    }
    this.put(index, timeMs, slot);
  }

  after(delayMs: number, action: () => void): void {
    this.at(this.nowMs + delayMs, action);
  }

  /** Runs events until the condition holds, or for `limitMs`. Returns whether it holds. */
  runUntil(holds: () => boolean, limitMs: number): boolean {
    const endMs = this.nowMs + limitMs;
    while (!holds()) {
      if (this.size === 0 || this.times.get(0) > endMs) {
        this.nowMs = endMs;
        return false;
      }
      this.nowMs = Math.max(this.nowMs, this.times.get(0));
      const slot = this.takeFirst();
      this.actions[slot]?.(this.rows.get(slot));
    }
    return true;
  }

  private takeFirst(): number {
    const { times, slots } = this;
    const last = --this.size;
    const first = slots.get(0);
    const lastMs = times.get(last);
    let index = 0;
    for (let eldest = 1; eldest < last; eldest = 4 * index + 1) {
      let child = eldest;
      for (let other = eldest + 1; other < eldest + 4 && other < last; other++) {
        if (times.get(other) < times.get(child)) child = other;
      }
      if (lastMs <= times.get(child)) break;
      this.put(index, times.get(child), slots.get(child));
      index = child;
    }
    this.put(index, lastMs, slots.get(last));
    slots.set(last, first);
    return first;
  }

  private put(index: number, timeMs: number, slot: number): void {
    this.times.set(index, timeMs);
    this.slots.set(index, slot);
  }
}
