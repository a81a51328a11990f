/** Flushes the cache to its disk. No task waits for that, but a copy is promised to a lock only afterwards. */
import pLimit from 'p-limit';
import { DcacheError, hasCode } from '../../api/errors.ts';
import { Alarm, systemClock } from '../../async/clock.ts';
import { SingleFlight } from '../../async/singleflight.ts';
import { deadline } from '../../async/waiting.ts';
import { bootId } from '../../os/process-id.ts';
import type { DiskStore } from '../disk-store.ts';
import { type Entry, needsManifest } from '../entries/entry.ts';
import { syncFile } from '../io/file-io.ts';

/** A lease survives a killed agent at once, and a power cut after this long. */
const JOURNAL_DELAY_MS = 1000;
/** Each sync takes one of the threads that tasks' writes need too. */
const CONCURRENT_FILES = 4;
/** This is long enough for a slow disk to write all of a shard. */
const TIMEOUT_MS = 5 * 60_000;

export class Syncs {
  private readonly bootId = bootId();
  private readonly limit = pLimit(CONCURRENT_FILES);
  private readonly jobs = new SingleFlight<'records', void>();
  private readonly due = new Alarm(systemClock);
  private isStopped = false;

  constructor(private readonly store: DiskStore) {}

  /** A lease or a lock needs its file's record too, since a start deletes any file that has none. */
  readonly recordsSoon = (): void => {
    if (!this.isStopped) this.due.ensure(JOURNAL_DELAY_MS, () => this.records().catch(this.store.logFailure));
  };

  /** Syncs the files that were published since the last call, and then their records. */
  async allFiles(): Promise<void> {
    const unsynced = [...this.store.catalog.entries.values()].filter((entry) => entry.unsyncedBootId === this.bootId);
    for (const entry of unsynced) await this.file(entry);
    if (unsynced.length > 0 && !this.isStopped) await this.records();
  }

  async promisedCopy(cid: string): Promise<void> {
    const entry = this.store.catalog.entries.get(cid);
    const synced = this.limit(() => entry && this.file(entry)).then(() => this.records());
    await deadline(synced, TIMEOUT_MS, () => new DcacheError('DISK', `the cache's disk has hung on ${cid}`));
  }

  stop(): void {
    this.isStopped = true;
    this.due.clear();
  }

  private async file(entry: Entry): Promise<void> {
    if (entry.unsyncedBootId !== this.bootId || this.isStopped) return;
    const manifest = needsManifest(entry.sizeBytes) ? [this.store.layout.path('manifests', entry.cid)] : [];
    try {
      for (const path of [this.store.files.pathOf(entry), ...manifest]) await syncFile(path);
      if (!this.isStopped) this.store.catalog.amend(entry, { unsyncedBootId: undefined });
    } catch (error) {
      if (!hasCode(error, 'ENOENT')) throw error;
    }
  }

  /** Syncs the files' names and the journals. Callers that come together share one flush. */
  private records(): Promise<void> {
    const { layout } = this.store;
    return this.jobs.joinNext('records', async () => {
      for (const area of ['files', 'manifests'] as const) await syncFile(layout.area(area));
      for (const name of ['entries', 'leases', 'locks']) await syncFile(layout.journal(name));
    });
  }
}
