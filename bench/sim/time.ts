/** Virtual time and seeded randomness. One seed always gives the same run. */
import type { Cancel, Clock } from '../../src/model/clock.ts';

interface Event {
  readonly atMs: number;
  /** Breaks ties, so that events of one instant keep their order. */
  readonly serial: number;
  action: (() => void) | undefined;
}

export class VirtualClock implements Clock {
  /** A binary heap. */
  private readonly events: Event[] = [];
  private timeMs = 0;
  private serial = 0;

  nowMs(): number {
    return this.timeMs;
  }

  after(delayMs: number, action: () => void): Cancel {
    const event: Event = { atMs: this.timeMs + Math.max(0, delayMs), serial: this.serial++, action };
    let index = this.events.length;
    for (; index > 0 && precedes(event, this.at((index - 1) >> 1)); index = (index - 1) >> 1) {
      this.events[index] = this.at((index - 1) >> 1);
    }
    this.events[index] = event;
    return () => {
      event.action = undefined;
    };
  }

  /** Runs events until the condition holds, or for `limitMs`. Returns whether it holds. */
  runUntil(holds: () => boolean, limitMs: number): boolean {
    const endMs = this.timeMs + limitMs;
    while (!holds()) {
      if (this.events.length === 0 || this.at(0).atMs > endMs) {
        this.timeMs = endMs;
        return false;
      }
      const { atMs, action } = this.takeFirst();
      this.timeMs = atMs;
      action?.();
    }
    return true;
  }

  private at(index: number): Event {
    return this.events[index] as Event;
  }

  private takeFirst(): Event {
    const first = this.at(0);
    const last = this.events.pop() as Event;
    const { length } = this.events;
    let index = 0;
    for (let child = 1; child < length; child = 2 * index + 1) {
      if (child + 1 < length && precedes(this.at(child + 1), this.at(child))) child++;
      if (precedes(last, this.at(child))) break;
      this.events[index] = this.at(child);
      index = child;
    }
    if (length > 0) this.events[index] = last;
    return first;
  }
}

function precedes(a: Event, b: Event): boolean {
  return a.atMs < b.atMs || (a.atMs === b.atMs && a.serial < b.serial);
}

/** Uniform in [0, 1), from a counter and an integer hash. */
export function seededRandom(seed: number): () => number {
  let counter = Math.imul(seed, 0x2c1b3c6d);
  return () => {
    counter = (counter + 0x9e3779b9) | 0;
    const once = Math.imul(counter ^ (counter >>> 16), 0x21f0aaad);
    const twice = Math.imul(once ^ (once >>> 15), 0x735a2d97);
    return ((twice ^ (twice >>> 15)) >>> 0) / 2 ** 32;
  };
}

export function shuffled<T>(items: readonly T[], random: () => number): T[] {
  const drawn = items.map((item) => ({ item, draw: random() }));
  return drawn.sort((a, b) => a.draw - b.draw).map(({ item }) => item);
}
