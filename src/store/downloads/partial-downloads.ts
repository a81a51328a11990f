/** Partial files that an earlier run of the agent left, kept for a while so that their transfers can resume. */
import { existsSync, readdirSync, statSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { SingleFlight } from '../../async/singleflight.ts';
import { BLOCK_BYTES, DIGEST_BYTES } from '../../content/block.ts';
import { Manifest } from '../../content/manifest.ts';
import type { DiskStore } from '../disk-store.ts';
import { diskBytesOf } from '../entries/entry.ts';
import { countIntactBlocks } from '../io/file-io.ts';
import { keyOfStaging, manifestPathOf, type Resumed } from './staging.ts';

type PartialFile = Omit<Resumed, 'manifest' | 'blocks'> & { verified?: Resumed };

export class PartialDownloads {
  private readonly byKey = new Map<string, PartialFile>();
  private readonly checks = new SingleFlight<PartialFile, void>();

  constructor(private readonly store: DiskStore) {}

  get bytes(): number {
    return [...this.byKey.values()].reduce((sum, { chargedBytes }) => sum + chargedBytes, 0);
  }

  /** Finds the partial files in the scratch area, and returns the paths that must not be deleted. */
  recover(): string[] {
    const scratch = this.store.layout.area('scratch');
    for (const item of readdirSync(scratch)) {
      const key = keyOfStaging(item);
      const directory = join(scratch, item);
      if (!key || this.byKey.has(key) || !existsSync(manifestPathOf(directory))) continue;
      const [name] = readdirSync(directory);
      if (name === undefined) continue;
      const chargedBytes = diskBytesOf(statSync(join(directory, name)).size);
      this.store.quota.charge(chargedBytes);
      this.byKey.set(key, { directory, name, chargedBytes });
    }
    return [...this.byKey.values()].flatMap(({ directory }) => [directory, manifestPathOf(directory)]);
  }

  verify(key: string): Promise<void> | undefined {
    const partial = this.byKey.get(key);
    if (!partial || partial.verified) return undefined;
    // What cannot be read is simply fetched again.
    return this.checks.join(partial, () => this.check(partial)).catch(() => {});
  }

  /** The caller takes over the files, and the room that they are charged for. */
  take(key: string): Resumed | undefined {
    const verified = this.byKey.get(key)?.verified;
    if (verified) this.byKey.delete(key);
    return verified;
  }

  discardAll(): void {
    for (const { directory, chargedBytes } of this.byKey.values()) {
      this.store.trash.discard([directory, manifestPathOf(directory)], chargedBytes);
    }
    this.byKey.clear();
  }

  /** The digests were recorded without a sync, so only blocks that still match them count. */
  private async check(partial: PartialFile): Promise<void> {
    const digests = await readFile(manifestPathOf(partial.directory));
    const manifest = new Manifest(digests);
    const path = join(partial.directory, partial.name);
    const wholeBlocks = Math.floor(Math.min(digests.length / DIGEST_BYTES, statSync(path).size / BLOCK_BYTES));
    const blocks = await countIntactBlocks(path, wholeBlocks * BLOCK_BYTES, manifest, this.store.options.pool);
    partial.verified = { ...partial, manifest, blocks };
  }
}
