/** Asks origins what their resources are now, on behalf of many callers. */
import { LRUCache } from 'lru-cache';
import type { Settings } from '../model/settings.ts';
import { JobsByKey } from '../model/shared-job.ts';
import { unlessAborted } from '../model/waiting.ts';
import type { AllowList } from '../origin/allow-list.ts';
import type { OriginResource } from '../origin/origin.ts';
import type { Origins } from '../origin/origins.ts';

/** Files remembered for `--max-age`, at about a kilobyte each. A directory counts as its entries. */
const MAX_REMEMBERED_FILES = 20_000;

export interface Asker {
  readonly settings: Settings;
  readonly maxAgeMs: number;
  readonly signal: AbortSignal;
}

export class Versions {
  private readonly probes = new JobsByKey<string, OriginResource>();
  private readonly recent = new LRUCache<string, { origin: OriginResource; askedAtMs: number }>({
    maxSize: MAX_REMEMBERED_FILES,
    sizeCalculation: ({ origin }) => 1 + (origin.type === 'directory' ? origin.entries.length : 0),
  });

  constructor(
    private readonly origins: Origins,
    /** Set on a shared agent, which also reads with its own settings only. */
    private readonly allow: AllowList | undefined,
    private readonly stopping: AbortSignal,
  ) {}

  requireAllowed(uri: string): void {
    this.allow?.check(uri);
  }

  /** The answer to a question that was put after this call, or at most `maxAgeMs` before it, with these settings. */
  async current(uri: string, asker: Asker): Promise<OriginResource> {
    const { maxAgeMs, signal } = asker;
    const settings = this.allow ? undefined : asker.settings;
    this.requireAllowed(uri);
    const id = JSON.stringify([uri, settings]);
    const known = this.recent.get(id);
    if (known && performance.now() - known.askedAtMs < maxAgeMs) return known.origin;
    const probe = async () => {
      const askedAtMs = performance.now();
      const origin = await this.origins.probe(uri, this.stopping, settings).catch((error) => {
        this.recent.delete(id);
        throw error;
      });
      this.recent.set(id, origin.version === undefined ? undefined : { origin, askedAtMs });
      return origin;
    };
    return unlessAborted(this.probes.joinNext(id, probe), signal);
  }
}
