/** Publishes the cached files, names them, and checks them before each use. */

import { existsSync, renameSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { hasCode } from '../../api/errors.ts';
import { SingleFlight } from '../../async/singleflight.ts';
import { blockCount, blockLength } from '../../content/block.ts';
import { type Content, couldHaveRandomCid, Manifest } from '../../content/manifest.ts';
import type { BlockSource } from '../../content/source.ts';
import { bootId } from '../../os/process-id.ts';
import type { DiskStore } from '../disk-store.ts';
import type { Staging } from '../downloads/staging.ts';
import {
  addFileName,
  countIntactBlocks,
  OpenFile,
  readBlock,
  sha256OfFile,
  stampOf,
  withoutCtime,
} from '../io/file-io.ts';
import { type PinSet, UseCounts } from '../retention/pins.ts';
import { timeOfUseMs } from './catalog.ts';
import { diskBytesOf, type Entry, needsManifest } from './entry.ts';
import { mayHaveRandomCid } from './random-cids.ts';

export class StoredFiles {
  private readonly bootId = bootId();
  private readonly digests = new SingleFlight<Entry, string>();
  private readonly rehashes = new SingleFlight<Entry, boolean>();
  /** The files to which this agent is adding hard links, or from which it is removing them. */
  private readonly relinking = new UseCounts();

  constructor(private readonly store: DiskStore) {}

  /** Pins and returns the entry, if this node has it and its bytes are right. A damaged one is dropped. */
  async find(key: string, pins: PinSet): Promise<Entry | undefined> {
    const entry = this.store.catalog.byKey(key);
    if (!entry) return undefined;
    pins.add(entry.cid);
    const isSuspect = this.rehashes.has(entry) || !this.looksUntouched(entry);
    if (isSuspect && !(await this.rehash(entry))) return undefined;
    this.store.catalog.touch(entry);
    return entry;
  }

  /** Publishes a complete file by renaming it, unless equal content is stored already. Ends the staging. */
  async publish(staging: Staging, content: Content, manifest: Manifest, pins: PinSet): Promise<Entry> {
    await staging.finish(manifest, content.sizeBytes);
    await this.find(content.cid, pins);
    pins.add(content.cid);
    let existing: Entry | undefined;
    const entry = await staging.withRoom(() => {
      existing = this.store.catalog.entries.get(content.cid);
      return existing ?? this.moveIntoPlace(staging, content);
    });
    await staging.end(!existing);
    return entry;
  }

  /** The file's path under the given name, which is added if it is new. */
  pathOf(entry: Entry, name = entry.names[0]): string {
    const path = this.store.layout.path('files', entry.cid, name);
    if (name === entry.names[0] || (this.store.catalog.hasName(entry.names, name) && existsSync(path))) return path;
    addFileName(this.pathOf(entry), name);
    this.store.catalog.addName(entry, entry.names, name);
    this.restamp(entry);
    return path;
  }

  /**
   * A hard link that is made or removed changes a file's ctime, as a write does. Until the returned function is called,
   * that alone does not make these files suspect.
   */
  beginRelinking(cids: readonly string[]): () => void {
    const { catalog } = this.store;
    const entries = cids.flatMap((cid) => catalog.byKey(cid) ?? []).filter((entry) => this.looksUntouched(entry));
    for (const { cid } of entries) this.relinking.change(cid, 1);
    return () => {
      for (const { cid } of entries) this.relinking.change(cid, -1);
      for (const entry of entries) this.restamp(entry);
    };
  }

  async sha256Of(entry: Entry): Promise<string> {
    if (entry.sha256) return entry.sha256;
    const sha256 = await this.digests.join(entry, () => sha256OfFile(this.pathOf(entry)));
    this.store.catalog.amend(entry, { sha256 });
    return sha256;
  }

  async openBlocks(entry: Entry): Promise<BlockSource> {
    const { cid, sizeBytes } = entry;
    const manifest = await this.manifestOf(entry);
    const file = new OpenFile(this.pathOf(entry));
    const take = (index: number) => this.store.options.pool.take(index, blockLength(index, sizeBytes));
    return {
      sizeBytes,
      share: async () => ({ fd: file.fd, sizeBytes, digests: manifest.bytes(sizeBytes) }),
      read: async (index) =>
        index < blockCount(sizeBytes) ? readBlock(file, manifest, take(index)) : { cid, sizeBytes },
      close: () => file.close(),
    };
  }

  /** Checks every byte against the CID. An entry that fails stays, but is checked again before any use. */
  async inspect(entry: Entry): Promise<boolean> {
    const [stamp, ...others] = entry.names.map((name) => stampOf(this.pathOf(entry, name)));
    const isWhole = stamp?.split(':')[1] === `${entry.sizeBytes}` && others.every((other) => other === stamp);
    const isIntact = isWhole && (await this.matchesCid(entry));
    const verdict = { stamp: isIntact ? stamp : '', unsyncedBootId: entry.unsyncedBootId && this.bootId };
    if (verdict.stamp !== entry.stamp || verdict.unsyncedBootId !== entry.unsyncedBootId)
      this.store.catalog.amend(entry, verdict);
    if (!isIntact) this.store.catalog.withdraw(entry);
    return isIntact;
  }

  /** As `inspect`, but drops an entry that fails. */
  rehash(entry: Entry): Promise<boolean> {
    const { catalog, options } = this.store;
    return this.rehashes.join(entry, async () => {
      if (!(await this.inspect(entry)) && catalog.has(entry)) {
        options.log.warn({ cid: entry.cid }, 'dropping a cached file that was altered or deleted on disk');
        catalog.dropDamaged(entry);
      }
      return catalog.has(entry);
    });
  }

  /** Root can write through a read-only link, and a power cut can lose what was never synced. */
  private looksUntouched(entry: Entry): boolean {
    const survived = (entry.unsyncedBootId ?? this.bootId) === this.bootId;
    // It is enough to check the first name, since removing or replacing another changes the file's ctime.
    const stamp = stampOf(this.pathOf(entry));
    if (!survived || stamp === undefined) return false;
    return this.relinking.has(entry.cid) ? withoutCtime(stamp) === withoutCtime(entry.stamp) : stamp === entry.stamp;
  }

  /** Records the new ctime after this agent has itself changed the file's link count. */
  private restamp(entry: Entry): void {
    const stamp = stampOf(this.pathOf(entry)) ?? '';
    if (stamp !== entry.stamp && withoutCtime(stamp) === withoutCtime(entry.stamp))
      this.store.catalog.amend(entry, { stamp });
  }

  private async matchesCid(entry: Entry): Promise<boolean> {
    try {
      const manifest = await this.manifestOf(entry);
      const { cid, sizeBytes } = entry;
      if (!mayHaveRandomCid(entry) && (await manifest.cid(sizeBytes)) !== cid) return false;
      const intactBlocks = await countIntactBlocks(this.pathOf(entry), sizeBytes, manifest, this.store.options.pool);
      return intactBlocks === blockCount(sizeBytes);
    } catch (error) {
      // These errors say nothing about the file, which tasks may be using.
      if (hasCode(error, 'EMFILE', 'ENFILE', 'ENOMEM')) throw error;
      return false;
    }
  }

  private async manifestOf({ cid, sizeBytes }: Entry): Promise<Manifest> {
    if (!needsManifest(sizeBytes)) return Manifest.ofSingleBlock(cid);
    return new Manifest(await readFile(this.store.layout.path('manifests', cid)));
  }

  private moveIntoPlace(staging: Staging, { cid, sizeBytes }: Content): Entry {
    const [directory, manifest] = [this.store.layout.path('files', cid), this.store.layout.path('manifests', cid)];
    const entry: Entry = {
      cid,
      sizeBytes,
      ...(couldHaveRandomCid(sizeBytes) && { cidIsTrue: true }),
      names: [staging.name],
      uris: [],
      keys: [],
      stamp: stampOf(join(staging.directory, staging.name)) ?? '',
      unsyncedBootId: this.bootId,
      usedAtMs: timeOfUseMs(),
    };
    let earlierNames: readonly string[];
    try {
      if (needsManifest(sizeBytes)) renameSync(staging.manifestPath, manifest);
      this.store.trash.deleteNow(directory);
      renameSync(staging.directory, directory);
      earlierNames = this.store.catalog.add(entry);
    } catch (error) {
      // Move both back, so that the caller can try again.
      if (!existsSync(staging.directory)) renameSync(directory, staging.directory);
      if (needsManifest(sizeBytes) && !existsSync(staging.manifestPath)) renameSync(manifest, staging.manifestPath);
      throw error;
    }
    staging.reservation.keep(diskBytesOf(sizeBytes));
    // Restore a damaged copy's names, so that the links to it work again.
    for (const name of earlierNames) this.pathOf(entry, name);
    return entry;
  }
}
