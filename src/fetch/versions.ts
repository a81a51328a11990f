/** Asks origins for the current versions of their resources, once for all the callers that ask together. */
import { LRUCache } from 'lru-cache';
import type { Settings } from '../api/settings.ts';
import { SingleFlight } from '../async/singleflight.ts';
import type { AllowList } from '../origin/allow-list.ts';
import { MAX_ENTRIES } from '../origin/failures.ts';
import type { OriginResource } from '../origin/origin.ts';
import type { Origins } from '../origin/origins.ts';

/** Resources remembered for `--max-age`. */
const MAX_REMEMBERED = 20_000;
/** Counts directories' entries too, at about a kilobyte each. The largest directory fits beside others. */
const MAX_REMEMBERED_FILES = MAX_ENTRIES + 50_000;

export interface ProbeOptions {
  readonly settings: Settings;
  readonly maxAgeMs: number;
  readonly signal: AbortSignal;
}

export class Versions {
  private readonly probes: SingleFlight<string, OriginResource>;
  private readonly recent = new LRUCache<string, { origin: OriginResource; askedAtMs: number }>({
    max: MAX_REMEMBERED,
    maxSize: MAX_REMEMBERED_FILES,
    sizeCalculation: ({ origin }) => 1 + (origin.type === 'directory' ? origin.entries.length : 0),
  });

  constructor(
    private readonly origins: Origins,
    /** Set on a shared agent, which also reads with its own settings only. */
    private readonly allow: AllowList | undefined,
    stopping: AbortSignal,
  ) {
    this.probes = new SingleFlight(stopping);
  }

  requireAllowed(uri: string): void {
    this.allow?.check(uri);
  }

  /** Resolves with the result of a probe that began after this call, or at most `maxAgeMs` before it. */
  async current(uri: string, options: ProbeOptions): Promise<OriginResource> {
    const { maxAgeMs, signal } = options;
    const settings = this.allow ? undefined : options.settings;
    this.requireAllowed(uri);
    const id = JSON.stringify([uri, settings]);
    const known = this.recent.get(id);
    if (known && performance.now() - known.askedAtMs < maxAgeMs) return known.origin;
    const probe = async (unwanted: AbortSignal) => {
      const askedAtMs = performance.now();
      const origin = await this.origins.probe(uri, unwanted, settings).catch((error) => {
        if (!unwanted.aborted) this.recent.delete(id);
        throw error;
      });
      this.recent.set(id, origin.version === undefined ? undefined : { origin, askedAtMs });
      return origin;
    };
    return this.probes.joinNext(id, probe, signal);
  }
}
