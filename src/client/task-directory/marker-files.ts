/**
 * The notices by which tasks that share a directory hear of each other, on one node or across a network file system.
 * Each is a file in `.dcache-p2p/` that lists some links, and whose suffix says what it means:
 *
 * - `run`: a command is using them.
 * - `changing`: some link is being removed or replaced just now.
 * - `copying`: these are drafts of copies. If their writer is killed, the next task removes them.
 * - `left`: a run made them. Whoever finds that no run uses one any more removes it.
 * - `keep`: a plain fetch relies on them, so no run may remove them.
 *
 * A task that relies on a link posts, and then waits out the changes. A task that changes one posts, and then reads.
 * So one of the two always sees the other, and tasks that only share links never queue.
 */
import {
  chmodSync,
  existsSync,
  lstatSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  readlinkSync,
  renameSync,
  rmdirSync,
  statSync,
  unlinkSync,
  utimes,
  utimesSync,
  writeFileSync,
} from 'node:fs';
import { extname, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { classify, DcacheError, hasCode } from '../../api/errors.ts';
import { bootId, isRunning, type ProcessId, processIdOf } from '../../os/process-id.ts';
import { quietly, uniqueName } from './placing.ts';

export const NOTICES_DIRECTORY = '.dcache-p2p';
/** A process on another node or in another container cannot be looked at, so it keeps its notice's time fresh. */
export const RENEW_MS = 10_000;
/** Clocks differ between nodes, so a notice counts for long by its time alone. One that is watched is judged sooner. */
const MAX_SILENCE_MS = 3.5 * RENEW_MS;
const SILENCE_POLL_MS = 250;
const FOREIGN_LIFE_MS = { run: 10 * 60_000, copying: 10 * 60_000, changing: 10_000, left: 0, keep: 0 };
/** A change takes milliseconds, so whoever takes this long has been suspended. */
const CHANGE_TIMEOUT_MS = 15_000;
const POLL_MS = 5;
/** An attempt fails only if another task removes the empty directory in that very instant. */
const MAX_POST_ATTEMPTS = 100;

export type Meaning = keyof typeof FOREIGN_LIFE_MS;

export interface Link {
  readonly name: string;
  /** Its target. */
  readonly path: string;
}

export interface Notice {
  readonly file: string;
  readonly meaning: Meaning;
  /** Unset if it cannot be read, as another user's cannot. It may then be about any link. */
  readonly links?: readonly Link[];
  /** Whether it tells of a run, a copy or a change that may still be going on. */
  readonly isLive: boolean;
  /** Whether its process is one that cannot be looked at, so that only `renewedAtMs` speaks for it. */
  readonly isRemote: boolean;
  readonly renewedAtMs: number;
  /** The user who posted it. */
  readonly uid: number;
  /** The directories that were made for the links. */
  readonly parents: readonly string[];
}

export class Notices {
  private readonly directory: string;

  constructor(private readonly taskDir: string) {
    this.directory = join(taskDir, NOTICES_DIRECTORY);
  }

  get exist(): boolean {
    return existsSync(this.directory);
  }

  /** Returns the notice's file, which is also the JSON of a fetch. */
  post(
    meaning: Meaning,
    resources: readonly Link[],
    { owner = processIdOf(process.pid), parents }: { owner?: ProcessId; parents?: string[] } = {},
  ): string {
    const draft = join(this.directory, uniqueName());
    const text = JSON.stringify({ resources, owner: { place: placeOfProcess(), ...owner }, parents });
    for (let attempt = 1; ; attempt++) {
      try {
        if (!this.exist) this.makeDirectory();
        writeFileSync(draft, text, { flag: 'wx' });
        renameSync(draft, `${draft}.${meaning}`);
        return `${draft}.${meaning}`;
      } catch (error) {
        if (hasCode(error, 'ENOENT', 'EEXIST', 'ESTALE') && attempt < MAX_POST_ATTEMPTS) continue;
        this.remove([draft]);
        throw classify(error, `cannot write in ${this.taskDir}`);
      }
    }
  }

  /** Keeps the notice live for tasks that cannot see this process, until the returned function is called. */
  keepFresh(file: string): () => void {
    const renewal = setInterval(() => utimes(file, new Date(), new Date(), () => {}), RENEW_MS).unref();
    return () => clearInterval(renewal);
  }

  /** The notices as they stood at one moment. */
  read(only?: Meaning): Notice[] {
    const known = new Map<string, Notice | undefined>();
    for (;;) {
      const files = this.list(only);
      const fresh = files.filter((file) => !known.has(file));
      for (const file of fresh) known.set(file, readNotice(file));
      // One that has gone since the listing may have a successor that is not in it.
      if (fresh.every((file) => known.get(file))) return files.flatMap((file) => known.get(file) ?? []);
    }
  }

  /** Some neighbours in the listing, from a random place in it. */
  sample(meaning: Meaning, count: number): Notice[] {
    const files = this.list(meaning);
    const from = Math.floor(Math.random() * files.length);
    return [...files.slice(from), ...files.slice(0, from)].slice(0, count).flatMap((file) => readNotice(file) ?? []);
  }

  /**
   * A scheduler that ends a task kills whatever would have taken its notice down. So this waits until one of the notices
   * proves to be live, and marks them all as dead if none does.
   */
  async awaitSignsOfLife(notices: readonly Notice[], signal?: AbortSignal): Promise<void> {
    if (!notices.every(({ isRemote }) => isRemote)) return;
    const deadlineMs = performance.now() + MAX_SILENCE_MS;
    let silent = notices;
    while (silent.length > 0 && performance.now() < deadlineMs) {
      await sleep(SILENCE_POLL_MS);
      signal?.throwIfAborted();
      const renewedAtMs = new Map(silent.map(({ file, renewedAtMs }) => [file, renewedAtMs]));
      silent = silent.flatMap(({ file }) => readNotice(file) ?? []).filter(({ isLive }) => isLive);
      if (silent.some((notice) => notice.renewedAtMs !== renewedAtMs.get(notice.file))) return;
    }
    for (const { file } of silent) quietly(() => utimesSync(file, 0, 0));
  }

  changing(change: () => void): void {
    const notice = this.post('changing', []);
    try {
      change();
    } finally {
      this.remove([notice]);
    }
  }

  /** Waits for the changes that have begun. Later ones will read what the caller has posted. */
  async waitOutChanges(signal?: AbortSignal): Promise<void> {
    const deadlineMs = Date.now() + CHANGE_TIMEOUT_MS;
    for (const { file } of this.read('changing')) {
      while (readNotice(file)?.isLive) {
        signal?.throwIfAborted();
        if (Date.now() > deadlineMs)
          throw new DcacheError('TIMEOUT', `another task has stalled while changing the links in ${this.taskDir}`);
        await sleep(POLL_MS);
      }
    }
  }

  /** Removes the notices in this order, and the directory if they were the last. */
  remove(files: readonly string[]): void {
    for (const file of files) quietly(() => unlinkSync(file));
    quietly(() => rmdirSync(this.directory));
  }

  private list(only?: Meaning): string[] {
    return (orIfGone(() => readdirSync(this.directory)) ?? [])
      .filter((name) => (only ? meaningOf(name) === only : Object.hasOwn(FOREIGN_LIFE_MS, meaningOf(name))))
      .map((name) => join(this.directory, name));
  }

  /** Whoever may make links in the task's directory may post there. */
  private makeDirectory(): void {
    mkdirSync(this.directory);
    const { mode } = statSync(this.taskDir);
    quietly(() => chmodSync(this.directory, (mode & 0o7777) | 0o700));
  }
}

function meaningOf(file: string): Meaning {
  return extname(file).slice(1) as Meaning;
}

function readNotice(file: string): Notice | undefined {
  const meaning = meaningOf(file);
  const stats = orIfGone(() => lstatSync(file));
  if (!stats?.isFile()) return undefined;
  const lifeMs = FOREIGN_LIFE_MS[meaning];
  const isFresh = Date.now() - stats.mtimeMs < lifeMs;
  const known = { file, meaning, renewedAtMs: stats.mtimeMs, uid: stats.uid };
  try {
    const { resources, owner, parents = [] } = JSON.parse(readFileSync(file, 'utf8'));
    const isRemote = owner.place !== placeOfProcess();
    const isLive = lifeMs > 0 && (isRemote ? isFresh : isRunning({ pid: Number(owner.pid), start: `${owner.start}` }));
    const links = resources.map(({ name, path }: Link) => ({ name, path }));
    return { ...known, links, parents: parents.map(String), isLive, isRemote };
  } catch (error) {
    if (hasCode(error, 'ENOENT', 'ESTALE')) return undefined;
    return { ...known, parents: [], isLive: isFresh && lifeMs > 0, isRemote: true };
  }
}

/** Process numbers mean the same only within one boot of one machine, and one namespace. */
function placeOfProcess(): string {
  return `${bootId()} ${readlinkSync('/proc/self/ns/pid')}`;
}

function orIfGone<T>(look: () => T): T | undefined {
  try {
    return look();
  } catch (error) {
    if (hasCode(error, 'ENOENT', 'ESTALE', 'ENOTDIR')) return undefined;
    throw error;
  }
}
