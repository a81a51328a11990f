/** Deletes in the background, and gives the room back to the quota once that has ended. */
import { existsSync, readdirSync, renameSync, rmdirSync, unlinkSync } from 'node:fs';
import { lstat, readdir, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { setImmediate } from 'node:timers/promises';
import type { Logger } from 'pino';
import { inSlices } from '../model/in-turns.ts';
import type { Layout } from './layout.ts';
import type { Quota } from './quota.ts';

/** Deletes a read-only tree, following no link. */
export type RemoveTree = (path: string) => Promise<void>;

export class Trash {
  private readonly deletions = new Set<Promise<void>>();
  /** Small files' directories that are still in their places. */
  private readonly waiting = new Map<string, PromiseWithResolvers<void>>();

  constructor(
    private readonly layout: Layout,
    private readonly quota: Quota,
    private readonly removeTree: RemoveTree,
    private readonly log: Logger,
  ) {}

  /** The paths are free for reuse at once. */
  discard(paths: readonly string[], chargedBytes: number): void {
    const removals = paths.map((path) => this.moveAsideAndRemove(path));
    this.track(this.quota.giveBack(chargedBytes, Promise.all(removals)));
  }

  /**
   * For the directory of a small file, which is quicker to delete than to move aside. One eviction may take thousands, so
   * they wait their turn where they are. Whoever needs the path again calls `hurry`.
   */
  discardSmall(directory: string, chargedBytes: number): void {
    const gone = Promise.withResolvers<void>();
    this.track(this.quota.giveBack(chargedBytes, gone.promise));
    this.waiting.set(directory, gone);
    if (this.waiting.size > 1) return;
    this.track(setImmediate().then(() => inSlices(this.waiting.keys(), (next) => this.hurry(next))));
  }

  hurry(directory: string): void {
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

  /** A tree needs a thread of its own, which a file and its names are not worth. */
  async remove(path: string): Promise<void> {
    const isDirectory = (await lstat(path)).isDirectory();
    const isFlat = !isDirectory || (await readdir(path, { withFileTypes: true })).every((child) => child.isFile());
    await (isFlat ? rm(path, { recursive: true }) : this.removeTree(path));
  }

  /** Resolves once what has been discarded so far is gone. */
  async emptied(): Promise<void> {
    await Promise.all(this.deletions);
  }

  private async moveAsideAndRemove(path: string): Promise<void> {
    if (!existsSync(path)) return;
    const aside = this.layout.scratch();
    renameSync(path, aside);
    await this.remove(aside);
  }

  private track(work: Promise<void>): void {
    const deletion = work
      .catch((error) => this.log.error({ err: error }, 'cannot delete from the cache'))
      .finally(() => this.deletions.delete(deletion));
    this.deletions.add(deletion);
  }
}
