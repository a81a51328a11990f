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

/** One job leaves places for others, however many files and directories it has. */
const MAX_PER_JOB = 16;

/** Begins the transfer, and returns its end. */
type Start = () => Promise<unknown> | undefined;

interface Waiting {
  readonly job: string | undefined;
  readonly callers: Map<Start, (started: Promise<void>) => void>;
}

export class Admission {
  private readonly running = { all: 0, task: 0, now: 0, later: 0 };
  /** The job of each running transfer that has one. */
  private readonly runningJobs: string[] = [];
  /** Keys wait in the order in which they came. A key's first caller starts the transfer that all its callers share. */
  private readonly waiting: Record<Priority, Map<string, Waiting>> = {
    task: new Map(),
    now: new Map(),
    later: new Map(),
  };

  constructor(private readonly limits: Limits) {}

  /** Resolves once `start` has been called, or another caller's for the same key. */
  async enter(key: string, priority: Priority, signal: AbortSignal, start: Start, job?: string): Promise<void> {
    signal.throwIfAborted();
    const line = this.waiting[priority];
    const waiting = line.get(key) ?? { job, callers: new Map() };
    const { callers } = waiting;
    line.set(key, waiting);
    const admitted = new Promise<void>((resolve) => callers.set(start, resolve));
    this.admitNext();
    try {
      await unlessAborted(admitted, signal);
    } finally {
      if (callers.delete(start) && callers.size === 0 && line.get(key) === waiting) line.delete(key);
    }
  }

  private admitNext(): void {
    const { running, limits } = this;
    for (const priority of PRIORITIES) {
      for (const [key, { job }] of this.waiting[priority]) {
        if (running.all === limits.all || running[priority] === limits[priority]) break;
        if (job === undefined || this.runningJobs.filter((each) => each === job).length < MAX_PER_JOB)
          this.admit(key, priority, job);
      }
    }
  }

  private admit(key: string, priority: Priority, job: string | undefined): void {
    const callers = PRIORITIES.flatMap((each) => [...(this.waiting[each].get(key)?.callers ?? [])]);
    for (const each of PRIORITIES) this.waiting[each].delete(key);
    const started = this.run(priority, job, callers[0]?.[0]);
    for (const [, admit] of callers) admit(started);
  }

  private async run(priority: Priority, job: string | undefined, start: Start | undefined): Promise<void> {
    const ending = start?.();
    if (!ending) return;
    const count = (change: 1 | -1) => {
      this.running.all += change;
      this.running[priority] += change;
    };
    const leave = () => {
      count(-1);
      if (job !== undefined) this.runningJobs.splice(this.runningJobs.indexOf(job), 1);
      this.admitNext();
    };
    count(1);
    if (job !== undefined) this.runningJobs.push(job);
    ending.then(leave, leave);
  }
}
