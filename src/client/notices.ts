/**
 * The notices by which tasks that share a directory hear of each other, on one node or across a network file system.
 * Each is a file in `.dcache-p2p/` that lists some links, and whose suffix says what it means:
 *
 * - `run`: a command is using them.
 * - `changing`: they are being removed or replaced just now.
 * - `copying`: these are drafts of copies. If their writer is killed, the next task removes them.
 * - `left`: a run made them and has ended. The last run to use one removes it.
 * - `keep`: a plain fetch relies on them, so no run may remove them.
 *
 * A task that relies on a link posts, and then waits out the changes. A task that changes one posts, and then reads.
 * So one of the two always sees the other, and tasks that only share links never queue.
 */
import * as fs from 'node:fs';
import { extname, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { classify, DcacheError, hasCode } from '../model/errors.ts';
import { bootId, processStart } from '../model/process-id.ts';
import { quietly, uniqueName } from './placing.ts';

export const NOTICES_DIRECTORY = '.dcache-p2p';
/** A process on another node or in another container cannot be looked at, so it keeps its notice's time fresh. */
const RENEW_MS = 30_000;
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
}

export class Notices {
  private readonly directory: string;

  constructor(private readonly taskDir: string) {
    this.directory = join(taskDir, NOTICES_DIRECTORY);
  }

  get exist(): boolean {
    return fs.existsSync(this.directory);
  }

  /** Returns the notice's file, which is also the JSON of a fetch. */
  post(meaning: Meaning, resources: readonly Link[]): string {
    const draft = join(this.directory, uniqueName());
    const text = textOf(resources, process.pid);
    for (let attempt = 1; ; attempt++) {
      try {
        if (!this.exist) this.makeDirectory();
        fs.writeFileSync(draft, text, { flag: 'wx' });
        fs.renameSync(draft, `${draft}.${meaning}`);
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
    const renewal = setInterval(() => fs.utimes(file, new Date(), new Date(), () => {}), RENEW_MS).unref();
    return () => clearInterval(renewal);
  }

  /** Makes another process the notice's owner. It adds no file, since that process may be clearing the directory. */
  reassign(file: string, resources: readonly Link[], pid: number): void {
    fs.writeFileSync(file, textOf(resources, pid).padEnd(fs.statSync(file).size), { flag: 'r+' });
  }

  /** The notices as they stood at one moment. */
  read(only?: Meaning): Notice[] {
    const known = new Map<string, Notice | undefined>();
    for (;;) {
      const files = (orIfGone(() => fs.readdirSync(this.directory)) ?? [])
        .filter((name) => (only ? meaningOf(name) === only : Object.hasOwn(FOREIGN_LIFE_MS, meaningOf(name))))
        .map((name) => join(this.directory, name));
      const fresh = files.filter((file) => !known.has(file));
      for (const file of fresh) known.set(file, readNotice(file));
      // One that has gone since the listing may have a successor that is not in it.
      if (fresh.every((file) => known.get(file))) return files.flatMap((file) => known.get(file) ?? []);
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
    for (const file of files) quietly(() => fs.unlinkSync(file));
    quietly(() => fs.rmdirSync(this.directory));
  }

  /** Whoever may make links in the task's directory may post there. */
  private makeDirectory(): void {
    fs.mkdirSync(this.directory);
    const { mode } = fs.statSync(this.taskDir);
    quietly(() => fs.chmodSync(this.directory, (mode & 0o7777) | 0o700));
  }
}

function textOf(resources: readonly Link[], pid: number): string {
  return JSON.stringify({ resources, owner: { place: placeOfProcess(), pid, start: processStart(pid) } });
}

function meaningOf(file: string): Meaning {
  return extname(file).slice(1) as Meaning;
}

function readNotice(file: string): Notice | undefined {
  const meaning = meaningOf(file);
  const stats = orIfGone(() => fs.lstatSync(file));
  if (!stats?.isFile()) return undefined;
  const lifeMs = FOREIGN_LIFE_MS[meaning];
  const isFresh = Date.now() - stats.mtimeMs < lifeMs;
  try {
    const { resources, owner } = JSON.parse(fs.readFileSync(file, 'utf8'));
    const isRunning =
      owner.place === placeOfProcess() ? processStart(Number(owner.pid)) === (owner.start ?? '') : isFresh;
    const links = resources.map(({ name, path }: Link) => ({ name, path }));
    return { file, meaning, links, isLive: lifeMs > 0 && isRunning };
  } catch (error) {
    return hasCode(error, 'ENOENT', 'ESTALE') ? undefined : { file, meaning, isLive: lifeMs > 0 && isFresh };
  }
}

/** Process numbers mean the same only within one boot of one machine, and one namespace. */
function placeOfProcess(): string {
  return `${bootId()} ${fs.readlinkSync('/proc/self/ns/pid')}`;
}

function orIfGone<T>(look: () => T): T | undefined {
  try {
    return look();
  } catch (error) {
    if (hasCode(error, 'ENOENT', 'ESTALE', 'ENOTDIR')) return undefined;
    throw error;
  }
}
