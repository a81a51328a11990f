/**
 * How tasks that share a directory keep out of each other's way, on one node or across a network file system. Each `run`
 * posts a notice in `.dcache-p2p/`, whose suffix says what it means:
 *
 * - `run`: a command is using these links.
 * - `keep`: a plain fetch relies on these links, so no run may remove them.
 * - `leaving`: this run is removing links just now.
 * - `left`: a run made these links and had to leave them to others. The last one out removes them.
 *
 * A task that arrives posts and then waits for leavers; one that leaves says so and then reads. So one always sees the other.
 */
import * as fs from 'node:fs';
import { extname, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { hasCode } from '../model/errors.ts';
import { bootId, processStart } from '../model/process-id.ts';

export const NOTICES_DIRECTORY = '.dcache-p2p';
/** A process on another node or in another container cannot be looked at, so it keeps its notice's time fresh. */
export const RENEW_MS = 30_000;
const FOREIGN_RUN_LIFE_MS = 10 * 60_000;
/** Leaving takes milliseconds, so a leaver that takes this long has died. */
const LEAVING_TIMEOUT_MS = 5000;
const POLL_MS = 5;

type Meaning = 'run' | 'keep' | 'leaving' | 'left';

/** Only the name and the target matter here. */
export interface Listed {
  readonly name: string;
  readonly path: string;
}

export interface Notice {
  readonly file: string;
  readonly meaning: Meaning;
  readonly resources: readonly Listed[];
  /** Whether the process that posted it may still be running. */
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
  post(meaning: Meaning, resources: readonly Listed[]): string {
    const stem = join(this.directory, `${process.pid}-${Math.random().toString(36).slice(2)}`);
    const owner = { place: placeOfProcess(), pid: process.pid, start: processStart(process.pid) };
    for (;;) {
      try {
        // Whoever may make links in the task's directory may post here.
        if (fs.mkdirSync(this.directory, { recursive: true }))
          fs.chmodSync(this.directory, fs.statSync(this.taskDir).mode & 0o7777);
        fs.writeFileSync(stem, JSON.stringify({ resources, owner }), { flag: 'wx' });
        fs.renameSync(stem, `${stem}.${meaning}`);
        return `${stem}.${meaning}`;
      } catch (error) {
        // The last run out has just removed the directory.
        if (!hasCode(error, 'ENOENT')) throw error;
      }
    }
  }

  read(): Notice[] {
    const names = orIfGone(() => fs.readdirSync(this.directory)) ?? [];
    const files = names
      .filter((name) => /\.(run|keep|leaving|left)$/.test(name))
      .map((name) => join(this.directory, name));
    return files.flatMap((file) => orIfGone(() => readNotice(file)) ?? []);
  }

  async waitForLeavers(): Promise<void> {
    const deadlineMs = Date.now() + LEAVING_TIMEOUT_MS;
    while (Date.now() < deadlineMs && this.read().some(({ meaning, isLive }) => meaning === 'leaving' && isLive))
      await sleep(POLL_MS);
  }

  /** Removes the notices, and the directory if they were the last. */
  remove(files: readonly string[]): void {
    for (const file of files) fs.rmSync(file, { force: true });
    try {
      fs.rmdirSync(this.directory);
    } catch {} // Others have notices there.
  }
}

function readNotice(file: string): Notice {
  const meaning = extname(file).slice(1) as Meaning;
  const isFresh = Date.now() - fs.statSync(file).mtimeMs < FOREIGN_RUN_LIFE_MS;
  try {
    const { resources, owner } = JSON.parse(fs.readFileSync(file, 'utf8'));
    const isLive = owner.place === placeOfProcess() ? processStart(Number(owner.pid)) === owner.start : isFresh;
    return { file, meaning, resources: resources.map(({ name, path }: Listed) => ({ name, path })), isLive };
  } catch {
    // Another user's, or not one of ours at all.
    return { file, meaning, resources: [], isLive: isFresh };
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
    if (hasCode(error, 'ENOENT', 'ESTALE')) return undefined;
    throw error;
  }
}
