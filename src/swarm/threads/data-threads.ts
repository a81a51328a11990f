/** Decides when an agent has data threads. They start once large files are moving, and end when none has moved for a while. */
import type { Logger } from 'pino';
import { Alarm, systemClock } from '../../async/clock.ts';
import { type GroupOptions, ThreadGroup } from './thread-group.ts';

const MiB = 1024 * 1024;
/** A smaller file costs the main thread less than the messages about it would. */
const MIN_FILE_BYTES = 4 * MiB;
/** The main thread moves this much in a few times what threads take to start. */
const MAX_BYTES_WITHOUT_THREADS = 128 * MiB;
/** A job's files come one after another, and should find the threads still there. */
const KEEP_IDLE_MS = 10_000;

export type ThreadOptions = Pick<GroupOptions, 'count' | 'workerUrl'>;

export class DataThreads {
  /** A file counts once, however many children it has. */
  private readonly moving = new Map<string, { readonly sizeBytes: number; users: number }>();
  private readonly idleness = new Alarm(systemClock);
  private readonly retiring = new Set<ThreadGroup>();
  private group: Promise<ThreadGroup | undefined> | undefined;

  constructor(
    /** Without options, no thread ever starts. */
    private options: GroupOptions | undefined,
    private readonly log: Logger,
  ) {}

  get movingBytes(): number {
    return [...this.moving.values()].reduce((sum, { sizeBytes }) => sum + sizeBytes, 0);
  }

  /** Counts the file as moving, until the returned function is called. */
  use(key: string, sizeBytes: number): () => void {
    if (!this.options || !isWorthThreads(sizeBytes)) return () => {};
    const file = this.moving.get(key) ?? { sizeBytes, users: 0 };
    file.users++;
    this.moving.set(key, file);
    this.idleness.clear();
    if (this.movingBytes > MAX_BYTES_WITHOUT_THREADS) this.group ??= this.start(this.options);
    return () => {
      if (--file.users === 0) this.moving.delete(key);
      if (this.group && this.moving.size === 0) this.idleness.ensure(KEEP_IDLE_MS, () => void this.retire());
    };
  }

  /** Gives the threads for a file that is in use, unless it is left to the main thread. */
  groupFor(key: string): Promise<ThreadGroup | undefined> | undefined {
    return this.moving.has(key) ? this.group : undefined;
  }

  async close(): Promise<void> {
    const { group } = this;
    this.options = undefined;
    this.group = undefined;
    this.idleness.clear();
    await Promise.all([await group, ...this.retiring].map((each) => each?.end()));
  }

  private async start(options: GroupOptions): Promise<ThreadGroup | undefined> {
    try {
      const group = await ThreadGroup.start(options);
      this.log.info({ threads: options.count }, 'started the data threads');
      return group;
    } catch (err) {
      this.log.warn({ err }, 'cannot start the data threads, so the main thread moves all blocks');
      return undefined;
    }
  }

  private async retire(): Promise<void> {
    const starting = this.group;
    this.group = undefined;
    const group = await starting;
    if (!group) return;
    this.retiring.add(group);
    await group.retire();
    this.retiring.delete(group);
    this.log.info('ended the data threads');
  }
}

export function isWorthThreads(sizeBytes: number): boolean {
  return sizeBytes >= MIN_FILE_BYTES;
}
