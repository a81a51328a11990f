/**
 * The one bound on an agent's transfers, whoever asks for them. Each holds descriptors and buffers. Only a transfer that
 * has been admitted joins a plan, so nobody's parent is ever waiting here.
 */
import { unlessAborted } from '../async/waiting.ts';

/** Tasks and `warm` come first, then replicas that a lock or a stopping agent waits for, and then all other replicas. */
const PRIORITIES = ['task', 'now', 'later'] as const;
export type Priority = (typeof PRIORITIES)[number];

export type Limits = Readonly<Record<Priority | 'all', number>>;

/**
 * Small files have places of their own, so that they never wait for a shard. Tasks and background replicas together leave
 * some places free, since a task may itself be waiting for another node to take a replica. A file of one block takes two
 * descriptors, and any other about six, so all fit under a limit of 1,024.
 */
export const LIMITS = {
  small: { all: 256, task: 224, now: 128, later: 4 },
  large: { all: 32, task: 24, now: 16, later: 4 },
} satisfies Record<string, Limits>;

/** Begins the transfer, and returns its end. */
type Start = () => Promise<unknown> | undefined;

export class Admission {
  private readonly running = { all: 0, task: 0, now: 0, later: 0 };
  /** Keys wait in the order in which they came. A key's first caller starts the transfer that all its callers share. */
  private readonly waiting: Record<Priority, Map<string, Map<Start, (started: Promise<void>) => void>>> = {
    task: new Map(),
    now: new Map(),
    later: new Map(),
  };

  constructor(private readonly limits: Limits) {}

  /** Resolves once `start` has been called, or another caller's for the same key. */
  async enter(key: string, priority: Priority, signal: AbortSignal, start: Start): Promise<void> {
    signal.throwIfAborted();
    const line = this.waiting[priority];
    const callers = line.get(key) ?? new Map();
    const admitted = new Promise<void>((resolve) => line.set(key, callers.set(start, resolve)));
    this.admitNext();
    try {
      await unlessAborted(admitted, signal);
    } finally {
      if (callers.delete(start) && callers.size === 0 && line.get(key) === callers) line.delete(key);
    }
  }

  private admitNext(): void {
    const { running, limits } = this;
    for (const priority of PRIORITIES) {
      for (const key of this.waiting[priority].keys()) {
        if (running.all === limits.all || running[priority] === limits[priority]) break;
        this.admit(key, priority);
      }
    }
  }

  private admit(key: string, priority: Priority): void {
    const callers = PRIORITIES.flatMap((each) => [...(this.waiting[each].get(key) ?? [])]);
    for (const each of PRIORITIES) this.waiting[each].delete(key);
    const started = this.run(priority, callers[0]?.[0]);
    for (const [, admit] of callers) admit(started);
  }

  private async run(priority: Priority, start: Start | undefined): Promise<void> {
    const ending = start?.();
    if (!ending) return;
    const count = (change: 1 | -1) => {
      this.running.all += change;
      this.running[priority] += change;
    };
    const leave = () => {
      count(-1);
      this.admitNext();
    };
    count(1);
    ending.then(leave, leave);
  }
}
