/**
 * The marker files by which tasks that share a directory learn of each other, on one node or over a network file system.
 * Each is a file in `.dcache-p2p/` that lists some links. Its suffix gives its kind:
 *
 * - `run`: a command is using the links.
 * - `changing`: some link is being removed or replaced just now.
 * - `copying`: the names are unfinished copies. If their writer is killed, the next task removes them.
 * - `left`: a run made the links. Any task that finds one unused removes it.
 * - `keep`: a plain fetch relies on the links, so no run may remove them.
 *
 * A task that relies on a link writes its marker, and then waits for changes to end. A task that changes a link writes
 * its marker, and then reads the others. So one of the two always sees the other, and tasks that only share never wait.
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
  utimesSync,
  writeFileSync,
} from 'node:fs';
import { extname, join } from 'node:path';
import { classify, DcacheError, hasCode } from '../../api/errors.ts';
import { sleep } from '../../async/waiting.ts';
import { ignoreErrors } from '../../os/ignore-errors.ts';
import { bootId, isRunning, type ProcessId, processIdOf } from '../../os/process-id.ts';
import { uniqueName } from './placing.ts';

export const MARKERS_DIRECTORY = '.dcache-p2p';
/** Tasks cannot see a process on another node or in another container, so each one touches its marker this often. */
export const RENEW_MS = 10_000;
/** A remote marker is dead once a task has watched it for this long without a renewal. */
const MAX_SILENCE_MS = 3.5 * RENEW_MS;
const SILENCE_POLL_MS = 250;
/** It is also dead at this age, which is generous because clocks differ between nodes. */
const REMOTE_LIFE_MS = { run: 10 * 60_000, copying: 10 * 60_000, changing: 10_000, left: 0, keep: 0 };
/** A change takes milliseconds, so a task that takes this long has been suspended. */
const CHANGE_TIMEOUT_MS = 15_000;
const POLL_MS = 5;
/** An attempt fails only if another task removes the empty directory in that very instant. */
const MAX_WRITE_ATTEMPTS = 100;

export type MarkerKind = keyof typeof REMOTE_LIFE_MS;

export interface Link {
  readonly name: string;
  /** The link's target. */
  readonly path: string;
}

export interface Marker {
  readonly file: string;
  readonly kind: MarkerKind;
  /** Unset if the file cannot be read, as when it is another user's. It may then list any link. */
  readonly links?: readonly Link[];
  /** Whether its run, copy or change may still be going on. */
  readonly isLive: boolean;
  /** Whether this task cannot see its process, and must go by `renewedAtMs`. */
  readonly isRemote: boolean;
  readonly renewedAtMs: number;
  /** The user who wrote it. */
  readonly uid: number;
  /** The directories that were made for the links. */
  readonly parents: readonly string[];
}

export class MarkerFiles {
  private readonly directory: string;

  constructor(private readonly taskDir: string) {
    this.directory = join(taskDir, MARKERS_DIRECTORY);
  }

  get exist(): boolean {
    return existsSync(this.directory);
  }

  /** Returns the marker's path. A run's command reads that file as the JSON of its fetch. */
  write(
    kind: MarkerKind,
    resources: readonly Link[],
    { owner = processIdOf(process.pid), parents }: { owner?: ProcessId; parents?: string[] } = {},
  ): string {
    const temp = join(this.directory, uniqueName());
    const text = JSON.stringify({ resources, owner: { place: pidNamespace(), ...owner }, parents });
    for (let attempt = 1; ; attempt++) {
      try {
        if (!this.exist) this.makeDirectory();
        writeFileSync(temp, text, { flag: 'wx' });
        renameSync(temp, `${temp}.${kind}`);
        return `${temp}.${kind}`;
      } catch (error) {
        if (hasCode(error, 'ENOENT', 'EEXIST', 'ESTALE') && attempt < MAX_WRITE_ATTEMPTS) continue;
        this.remove([temp]);
        throw classify(error, `cannot write in ${this.taskDir}`);
      }
    }
  }

  /** Returns a consistent snapshot. */
  read(only?: MarkerKind): Marker[] {
    const known = new Map<string, Marker | undefined>();
    for (;;) {
      const files = this.list(only);
      const fresh = files.filter((file) => !known.has(file));
      for (const file of fresh) known.set(file, readMarker(file));
      // A marker that has gone since the listing may have been replaced by one that the listing lacks.
      if (fresh.every((file) => known.get(file))) return files.flatMap((file) => known.get(file) ?? []);
    }
  }

  sample(kind: MarkerKind, count: number): Marker[] {
    const files = this.list(kind);
    const from = Math.floor(Math.random() * files.length);
    return [...files.slice(from), ...files.slice(0, from)].slice(0, count).flatMap((file) => readMarker(file) ?? []);
  }

  /**
   * A scheduler that ends a task also kills the process that would remove its marker. So this waits until one of the
   * remote markers is renewed, and marks them all as dead if none is.
   */
  async expireIfSilent(markers: readonly Marker[], signal?: AbortSignal): Promise<void> {
    if (!markers.every(({ isRemote }) => isRemote)) return;
    const deadlineMs = performance.now() + MAX_SILENCE_MS;
    let silent = markers;
    while (silent.length > 0 && performance.now() < deadlineMs) {
      await sleep(SILENCE_POLL_MS, signal);
      const renewedAtMs = new Map(silent.map(({ file, renewedAtMs }) => [file, renewedAtMs]));
      silent = silent.flatMap(({ file }) => readMarker(file) ?? []).filter(({ isLive }) => isLive);
      if (silent.some((marker) => marker.renewedAtMs !== renewedAtMs.get(marker.file))) return;
    }
    for (const { file } of silent) ignoreErrors(() => utimesSync(file, 0, 0));
  }

  whileChanging(change: () => void): void {
    const marker = this.write('changing', []);
    try {
      change();
    } finally {
      this.remove([marker]);
    }
  }

  /** Waits for the changes that have begun. Later ones will see the caller's marker. */
  async waitForChanges(signal?: AbortSignal): Promise<void> {
    const deadlineMs = Date.now() + CHANGE_TIMEOUT_MS;
    for (const { file } of this.read('changing')) {
      while (readMarker(file)?.isLive) {
        if (Date.now() > deadlineMs)
          throw new DcacheError('TIMEOUT', `another task has stalled while changing the links in ${this.taskDir}`);
        await sleep(POLL_MS, signal);
      }
    }
  }

  /** Removes the markers in this order, and the directory if they were the last. */
  remove(files: readonly string[]): void {
    for (const file of files) ignoreErrors(() => unlinkSync(file));
    ignoreErrors(() => rmdirSync(this.directory));
  }

  private list(only?: MarkerKind): string[] {
    return (orIfGone(() => readdirSync(this.directory)) ?? [])
      .filter((name) => (only ? kindOf(name) === only : Object.hasOwn(REMOTE_LIFE_MS, kindOf(name))))
      .map((name) => join(this.directory, name));
  }

  /** Any user who may make links in the task's directory may also write markers. */
  private makeDirectory(): void {
    mkdirSync(this.directory);
    const { mode } = statSync(this.taskDir);
    ignoreErrors(() => chmodSync(this.directory, (mode & 0o7777) | 0o700));
  }
}

function kindOf(file: string): MarkerKind {
  return extname(file).slice(1) as MarkerKind;
}

function readMarker(file: string): Marker | undefined {
  const kind = kindOf(file);
  const stats = orIfGone(() => lstatSync(file));
  if (!stats?.isFile()) return undefined;
  const lifeMs = REMOTE_LIFE_MS[kind];
  const isFresh = Date.now() - stats.mtimeMs < lifeMs;
  const known = { file, kind, renewedAtMs: stats.mtimeMs, uid: stats.uid };
  try {
    const { resources, owner, parents = [] } = JSON.parse(readFileSync(file, 'utf8'));
    const isRemote = owner.place !== pidNamespace();
    const isLive = lifeMs > 0 && (isRemote ? isFresh : isRunning({ pid: Number(owner.pid), start: `${owner.start}` }));
    const links = resources.map(({ name, path }: Link) => ({ name, path }));
    return { ...known, links, parents: parents.map(String), isLive, isRemote };
  } catch (error) {
    if (hasCode(error, 'ENOENT', 'ESTALE')) return undefined;
    return { ...known, parents: [], isLive: isFresh && lifeMs > 0, isRemote: true };
  }
}

/** A process id is valid only within one PID namespace, in one boot of one machine. */
function pidNamespace(): string {
  return `${bootId()} ${readlinkSync('/proc/self/ns/pid')}`;
}

function orIfGone<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch (error) {
    if (hasCode(error, 'ENOENT', 'ESTALE', 'ENOTDIR')) return undefined;
    throw error;
  }
}
