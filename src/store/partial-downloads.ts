/** Partial files that an earlier run of the agent left, kept for a while so that their transfers can resume. */
import { existsSync, fstatSync, readdirSync, statSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { SingleFlight } from '../async/singleflight.ts';
import { BLOCK_BYTES, type BlockPool, DIGEST_BYTES } from '../content/block.ts';
import { Manifest } from '../content/manifest.ts';
import type { CacheLayout } from './cache-layout.ts';
import { OpenFile } from './open-file.ts';
import type { Quota } from './quota.ts';
import { diskBytesOf, keyOfStaging, manifestPathOf, type Resumed } from './staging.ts';
import { readBlock } from './stored-file.ts';
import type { Trash } from './trash.ts';

interface Leftover {
  readonly directory: string;
  readonly name: string;
  readonly chargedBytes: number;
  verified?: Pick<Resumed, 'manifest' | 'blocks'>;
}

export class PartialDownloads {
  private readonly byKey = new Map<string, Leftover>();
  private readonly checks = new SingleFlight<Leftover, void>();

  constructor(
    private readonly trash: Trash,
    private readonly quota: Quota,
    private readonly pool: BlockPool,
  ) {}

  get bytes(): number {
    return [...this.byKey.values()].reduce((sum, { chargedBytes }) => sum + chargedBytes, 0);
  }

  /** Finds them in the scratch area, and returns the paths that must therefore stay. */
  recover(layout: CacheLayout): Set<string> {
    for (const item of readdirSync(layout.area('scratch'))) {
      const key = keyOfStaging(item);
      const directory = join(layout.area('scratch'), item);
      if (!key || this.byKey.has(key) || !existsSync(manifestPathOf(directory))) continue;
      const [name] = readdirSync(directory);
      if (name === undefined) continue;
      const chargedBytes = diskBytesOf(statSync(join(directory, name)).size);
      this.quota.charge(chargedBytes);
      this.byKey.set(key, { directory, name, chargedBytes });
    }
    return new Set([...this.byKey.values()].flatMap(({ directory }) => [directory, manifestPathOf(directory)]));
  }

  /** Hashes the key's partial file, if there is one, so that `take` can hand it over. */
  verify(key: string): Promise<void> | undefined {
    const leftover = this.byKey.get(key);
    if (!leftover || leftover.verified) return undefined;
    // What cannot be read is simply fetched again.
    return this.checks.join(leftover, () => this.check(leftover)).catch(() => {});
  }

  /** The caller takes over the files, and the room that they are charged for. */
  take(key: string): Resumed | undefined {
    const leftover = this.byKey.get(key);
    if (!leftover?.verified) return undefined;
    this.byKey.delete(key);
    return { ...leftover, ...leftover.verified };
  }

  discardAll(): void {
    for (const { directory, chargedBytes } of this.byKey.values()) {
      this.trash.discard([directory, manifestPathOf(directory)], chargedBytes);
    }
    this.byKey.clear();
  }

  /** The digests were recorded without a sync, so only blocks that still match them count. */
  private async check(leftover: Leftover): Promise<void> {
    const digests = await readFile(manifestPathOf(leftover.directory));
    const manifest = new Manifest(digests);
    const file = new OpenFile(join(leftover.directory, leftover.name));
    try {
      const wholeBlocks = Math.floor(Math.min(digests.length / DIGEST_BYTES, fstatSync(file.fd).size / BLOCK_BYTES));
      let blocks = 0;
      for (; blocks < wholeBlocks; blocks++) {
        const block = await readBlock(file, manifest, this.pool.take(blocks, BLOCK_BYTES));
        if (!block.isIntact()) break;
        block.release();
      }
      leftover.verified = { manifest, blocks };
    } finally {
      await file.close();
    }
  }
}
