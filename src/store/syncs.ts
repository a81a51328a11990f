/** When the cache is flushed to its disk. No task waits for that, but a promise is made only after it. */
import pLimit from 'p-limit';
import { DcacheError, hasCode } from '../api/errors.ts';
import { Alarm, systemClock } from '../async/clock.ts';
import { SingleFlight } from '../async/singleflight.ts';
import { unlessAborted } from '../async/waiting.ts';
import { bootId } from '../os/process-id.ts';
import type { CacheLayout } from './cache-layout.ts';
import type { Catalog } from './catalog.ts';
import type { Entry } from './entry.ts';
import type { Files } from './files.ts';
import { needsManifest } from './staging.ts';
import { syncFile } from './stored-file.ts';

/** A lease survives a killed agent at once, and a power cut after this long. */
const JOURNAL_DELAY_MS = 1000;
/** Each takes one of the threads that tasks' writes need too. */
const CONCURRENT_FILES = 4;
/** Long enough for a slow disk to write all of a shard. */
const TIMEOUT_MS = 5 * 60_000;

export class Syncs {
  private readonly bootId = bootId();
  private readonly inTurn = pLimit(CONCURRENT_FILES);
  private readonly jobs = new SingleFlight<'records', void>();
  private readonly journalsDue = new Alarm(systemClock);
  private isStopped = false;

  constructor(
    private readonly layout: CacheLayout,
    private readonly catalog: Catalog,
    private readonly files: Files,
    private readonly logFailure: (error: unknown) => void,
  ) {}

  /** A lease or a lock has changed. */
  readonly recordsSoon = (): void => {
    if (!this.isStopped) this.journalsDue.ensure(JOURNAL_DELAY_MS, () => this.records().catch(this.logFailure));
  };

  /** The files that were published since the last call. */
  async allFiles(): Promise<void> {
    for (const entry of this.catalog.entries.values()) await this.file(entry);
  }

  /** Resolves once the file and its locks would survive a power cut. */
  async promisedCopy(cid: string): Promise<void> {
    const entry = this.catalog.entries.get(cid);
    const synced = this.inTurn(() => entry && this.file(entry)).then(() => this.records());
    await unlessAborted(synced, AbortSignal.timeout(TIMEOUT_MS)).catch((error) => {
      throw error.name === 'TimeoutError' ? new DcacheError('DISK', `the cache's disk has hung on ${cid}`) : error;
    });
  }

  stop(): void {
    this.isStopped = true;
    this.journalsDue.clear();
  }

  private async file(entry: Entry): Promise<void> {
    if (entry.unsyncedBootId !== this.bootId || this.isStopped) return;
    const manifest = needsManifest(entry.sizeBytes) ? [this.layout.path('manifests', entry.cid)] : [];
    try {
      for (const path of [this.files.pathOf(entry), ...manifest]) await syncFile(path);
      if (!this.isStopped) this.catalog.note(entry, { unsyncedBootId: undefined });
    } catch (error) {
      if (!hasCode(error, 'ENOENT')) throw error;
    }
  }

  /** The journals, and the names of the files that they record. Callers that come together share one flush. */
  private records(): Promise<void> {
    const { layout } = this;
    return this.jobs.joinNext('records', async () => {
      for (const area of ['files', 'manifests'] as const) await syncFile(layout.area(area));
      for (const name of ['entries', 'leases', 'locks'] as const) await syncFile(layout.journal(name));
    });
  }
}
