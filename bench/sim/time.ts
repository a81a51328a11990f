/** Virtual time. Events of one instant come in no particular order, but always in the same one. */
import { Column } from './column.ts';

type Action = (row: number) => void;

export class VirtualClock {
  nowMs = 0;
  /** A heap with four children to a node: a large run has hundreds of millions of events. */
  private readonly times = new Column();
  private readonly rows = new Column();
  private readonly actions: Action[] = [];

  /** Many events can share one action, if each has its `row`. */
  at(timeMs: number, action: Action, row = 0): void {
    let index = this.actions.length;
    for (; index > 0 && this.times.get((index - 1) >> 2) > timeMs; index = (index - 1) >> 2) {
      this.move((index - 1) >> 2, index);
    }
    this.put(index, timeMs, action, row);
  }

  after(delayMs: number, action: () => void): void {
    this.at(this.nowMs + delayMs, action);
  }

  /** Runs events until the condition holds, or for `limitMs`. Returns whether it holds. */
  runUntil(holds: () => boolean, limitMs: number): boolean {
    const { times, rows, actions } = this;
    const endMs = this.nowMs + limitMs;
    while (!holds()) {
      const action = actions[0];
      if (!action || times.get(0) > endMs) {
        this.nowMs = endMs;
        return false;
      }
      const row = rows.get(0);
      this.nowMs = Math.max(this.nowMs, times.get(0));
      this.dropFirst();
      action(row);
    }
    return true;
  }

  private dropFirst(): void {
    const { times, actions } = this;
    const last = actions.length - 1;
    const lastMs = times.get(last);
    let index = 0;
    for (let eldest = 1; eldest < last; eldest = 4 * index + 1) {
      let child = eldest;
      for (let other = eldest + 1; other < eldest + 4 && other < last; other++) {
        if (times.get(other) < times.get(child)) child = other;
      }
      if (lastMs <= times.get(child)) break;
      this.move(child, index);
      index = child;
    }
    this.move(last, index);
    actions.pop();
  }

  private move(from: number, to: number): void {
    this.put(to, this.times.get(from), this.actions[from] as Action, this.rows.get(from));
  }

  private put(index: number, timeMs: number, action: Action, row: number): void {
    this.times.set(index, timeMs);
    this.rows.set(index, row);
    this.actions[index] = action;
  }
}
