/** Deletes in the background, and gives the room back to the quota once that has ended. */
import { lstatSync, readdirSync, renameSync, rmdirSync, unlinkSync } from 'node:fs';
import { lstat, readdir, rm } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { setImmediate } from 'node:timers/promises';
import { inSlices } from '../../async/time-slices.ts';
import type { DiskStore } from '../disk-store.ts';
import { erase, type Undeleted } from '../io/erase.ts';

/** Does what `erase` does, off the main thread. */
export type RemoveTree = (path: string) => Promise<Undeleted | undefined> | Promise<void>;

export class Trash {
  /** By path, what could not be deleted. It stays charged to the quota. */
  readonly undeleted = new Map<string, Undeleted>();
  private readonly deletions = new Set<Promise<void>>();
  /** Small files' directories that are still in their places. */
  private readonly waiting = new Map<string, PromiseWithResolvers<void>>();

  constructor(private readonly store: DiskStore) {}

  /** The paths are free for reuse at once. The promise never rejects. */
  discard(paths: readonly string[], chargedBytes: number): Promise<void> {
    const removals = paths.map((path) => this.moveAsideAndRemove(path));
    return this.track(this.store.quota.giveBack(chargedBytes, Promise.all(removals)));
  }

  /**
   * Discards a small file's directory, which is quicker to delete than to move aside. One eviction may take thousands,
   * so they are queued in place. A caller that needs the path again calls `deleteNow`.
   */
  discardSmall(directory: string, chargedBytes: number): void {
    const gone = Promise.withResolvers<void>();
    this.track(this.store.quota.giveBack(chargedBytes, gone.promise));
    this.waiting.set(directory, gone);
    if (this.waiting.size > 1) return;
    this.track(setImmediate().then(() => inSlices(this.waiting.keys(), (next) => this.deleteNow(next))));
  }

  deleteNow(directory: string): void {
    const gone = this.waiting.get(directory);
    if (!gone) return;
    this.waiting.delete(directory);
    try {
      for (const name of readdirSync(directory)) unlinkSync(join(directory, name));
      rmdirSync(directory);
      gone.resolve();
    } catch {
      // Somebody has deleted it, or put something else there.
      gone.resolve(this.moveAsideAndRemove(directory));
    }
  }

  /** Gives back the room of what somebody else has deleted since this agent could not. */
  forgetDeleted(): void {
    for (const path of this.undeleted.keys()) if (!exists(path)) this.noteUndeleted(path, undefined);
  }

  /** Retries the oldest failed deletion in the scratch area. A path elsewhere may have been reused. */
  async retryOne(): Promise<void> {
    const path = [...this.undeleted.keys()].find((path) => this.isInScratch(path));
    if (path) await this.track(this.remove(path));
  }

  /** Resolves once what has been discarded so far is gone. */
  async emptied(): Promise<void> {
    await Promise.all(this.deletions);
  }

  private async moveAsideAndRemove(path: string): Promise<void> {
    if (!exists(path)) return;
    if (this.isInScratch(path)) return this.remove(path);
    const aside = this.store.layout.scratch();
    try {
      renameSync(path, aside);
    } catch {
      // A full disk may have no room even for a new name.
      return this.noteUndeleted(path, erase(path));
    }
    await this.remove(aside);
  }

  /** A tree is deleted on a worker thread, which would cost too much for a file's directory. */
  private async remove(path: string): Promise<void> {
    const isGone = await removeIfFlat(path).catch(() => false);
    this.noteUndeleted(path, isGone ? undefined : ((await this.store.options.removeTree(path)) ?? undefined));
  }

  private noteUndeleted(path: string, undeleted: Undeleted | undefined): void {
    const earlier = this.undeleted.get(path);
    if (undeleted && !earlier)
      this.store.options.log.warn({ path }, `cannot delete from the cache: ${undeleted.reason}`);
    this.undeleted.delete(path);
    if (undeleted) this.undeleted.set(path, undeleted);
    this.store.quota.charge((undeleted?.diskBytes ?? 0) - (earlier?.diskBytes ?? 0));
  }

  private isInScratch(path: string): boolean {
    return dirname(path) === this.store.layout.area('scratch');
  }

  private track(work: Promise<void>): Promise<void> {
    const deletion = work
      .catch((error) => this.store.options.log.error({ err: error }, 'cannot delete from the cache'))
      .finally(() => this.deletions.delete(deletion));
    this.deletions.add(deletion);
    return deletion;
  }
}

async function removeIfFlat(path: string): Promise<boolean> {
  const isDirectory = (await lstat(path)).isDirectory();
  const isFlat = !isDirectory || (await readdir(path, { withFileTypes: true })).every((child) => child.isFile());
  if (isFlat) await rm(path, { recursive: true });
  return isFlat;
}

/** A symlink that leads nowhere exists too. */
function exists(path: string): boolean {
  return lstatSync(path, { throwIfNoEntry: false }) !== undefined;
}
