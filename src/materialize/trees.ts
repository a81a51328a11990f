/** The store's trees: unpacked once for each CID however many ask, checked before reuse, and published by renaming. */
import { chmodSync, mkdirSync, renameSync, symlinkSync } from 'node:fs';
import { open } from 'node:fs/promises';
import { join } from 'node:path';
import { DcacheError, hasCode } from '../model/errors.ts';
import { bootId } from '../model/process-id.ts';
import { JobsByKey, SharedJob } from '../model/shared-job.ts';
import { unlessAborted } from '../model/waiting.ts';
import type { ArrivingFile, GrowingFile } from '../store/arriving-file.ts';
import type { Entry, Tree } from '../store/entry.ts';
import type { Store } from '../store/store.ts';
import type { Unpacker } from './unpacker.ts';

/** Root can write to a read-only tree. Looking at every member at every hit would cost more than the hit. */
const MAX_RECHECK_MS = 10_000;
/** Over a hundred times what looking at a member costs, so a small tree is checked often and yet cheaply. */
const RECHECK_MS_PER_MEMBER = 1;
/** The directory that holds a tree under its names. */
const WRAPPER_BYTES = 4096;

export interface TreeSpec {
  readonly format: 'archive' | 'pack';
  /** What the tree's path must end in. */
  readonly name: string;
  /** Names it in errors. */
  readonly label: string;
  /** For a pack: the large files to link into the tree. The caller has them pinned. */
  readonly parts: readonly Entry[];
}

export class Trees {
  private readonly bootId = bootId();
  /** By CID, or by the file that is still arriving and has none yet. */
  private readonly jobs = new Map<string | ArrivingFile, SharedJob>();
  private readonly checks = new JobsByKey<Tree, boolean>();
  private readonly intactAtMs = new WeakMap<Tree, number>();

  constructor(
    private readonly store: Store,
    private readonly unpacker: Unpacker,
  ) {}

  /** The path of a pinned entry's tree, which is unpacked now if it is missing or has been altered. */
  async pathOf(entry: Entry, spec: TreeSpec, signal: AbortSignal): Promise<string> {
    const { tree } = entry;
    const isReady = tree?.format === spec.format && (await this.isIntact(entry.cid, tree, signal));
    // Another request may have put a new tree there meanwhile.
    if (!entry.tree || (!isReady && entry.tree === tree)) {
      await this.share(entry.cid, (signal) =>
        this.unpack(() => this.openComplete(entry), Promise.resolve(entry), spec, signal),
      ).wait(signal);
    }
    return this.nameTree(entry, spec.name);
  }

  /**
   * Gives `pathOf` a head start by unpacking a file while it arrives. Rejects if the file cannot be unpacked. If it is
   * the download that fails or proves needless, this just ends, and `published` says why.
   */
  async unpackEarly(file: ArrivingFile, published: Promise<Entry>, spec: TreeSpec, signal: AbortSignal): Promise<void> {
    const job = this.share(file, async (signal) => {
      const needless = new AbortController();
      // From then on the job goes by its CID, unless equal content under another URI got there first.
      published.then(
        ({ cid, tree }) =>
          tree || this.jobs.get(cid)?.isRunning || file.hasFailed ? needless.abort() : this.register(cid, job),
        () => {},
      );
      const stop = AbortSignal.any([signal, needless.signal]);
      try {
        await this.unpack(() => file.openGrowing(stop), published, spec, stop);
      } catch (error) {
        if (!file.hasFailed && !needless.signal.aborted) throw error;
      }
    });
    await job.wait(signal);
  }

  /** Looks at every member now, and returns false if the entry has a tree that was altered. */
  async inspect({ cid, tree }: Entry): Promise<boolean> {
    // One from before a reboot is not damaged, but merely due to be unpacked again.
    return tree?.bootId !== this.bootId || this.checks.joinNext(tree, () => this.check(cid, tree));
  }

  /** Looks at every member, unless that was done a moment ago. */
  private async isIntact(cid: string, tree: Tree, signal: AbortSignal): Promise<boolean> {
    if (tree.bootId !== this.bootId) return false;
    const ageMs = performance.now() - (this.intactAtMs.get(tree) ?? -Infinity);
    if (ageMs < Math.min(MAX_RECHECK_MS, tree.entryCount * RECHECK_MS_PER_MEMBER)) return true;
    const checked = this.checks.join(tree, () => this.check(cid, tree));
    return unlessAborted(checked, signal);
  }

  private async check(cid: string, tree: Tree): Promise<boolean> {
    const beganAtMs = performance.now();
    const treeDir = this.store.layout.path('trees', cid, tree.names[0]);
    const fingerprint = await this.unpacker.fingerprint(treeDir, tree.entryCount).catch(() => undefined);
    const isIntact = fingerprint === tree.fingerprint;
    this.intactAtMs.set(tree, isIntact ? beganAtMs : -Infinity);
    return isIntact;
  }

  private share(id: string | ArrivingFile, work: (signal: AbortSignal) => Promise<void>): SharedJob {
    const running = this.jobs.get(id);
    return running?.isRunning ? running : this.register(id, new SharedJob(work));
  }

  private register(id: string | ArrivingFile, job: SharedJob): SharedJob {
    this.jobs.set(id, job);
    void job.ended.then(() => this.jobs.get(id) === job && this.jobs.delete(id));
    return job;
  }

  private async openComplete(entry: Entry): Promise<GrowingFile> {
    // A damaged tree that no task is using makes room for its replacement.
    if (entry.tree && !(await this.store.isLeased(entry.cid))) this.store.catalog.dropTree(entry);
    const file = await open(this.store.files.pathOf(entry));
    const waitBeyond = async () => ({ availableBytes: entry.sizeBytes, complete: true });
    return { fd: file.fd, waitBeyond, close: () => file.close() };
  }

  private async unpack(
    openSource: () => Promise<GrowingFile>,
    published: Promise<Entry>,
    spec: TreeSpec,
    stop: AbortSignal,
  ): Promise<void> {
    const { layout, quota, files, catalog } = this.store;
    const source = await openSource();
    const claim = quota.claim(`${spec.label}, unpacked,`);
    const signal = AbortSignal.any([stop, claim.revoked]);
    const wrapper = layout.scratch();
    try {
      await claim.growTo(WRAPPER_BYTES);
      const treeDir = join(wrapper, spec.name);
      mkdirSync(treeDir, { recursive: true });
      const { diskBytes, fingerprint, entryCount } = await this.unpacker.unpack({
        source,
        format: spec.format,
        treeDir,
        label: spec.label,
        reserve: (totalBytes) => claim.growTo(WRAPPER_BYTES + totalBytes),
        storedPaths: Object.fromEntries(spec.parts.map((part) => [part.cid, files.pathOf(part)])),
        signal,
      });
      chmodSync(treeDir, 0o555);
      // Nothing is shown until this node's own digests have given the CID.
      const entry = await unlessAborted(published, signal);
      const needs = [...new Set(spec.parts.map(({ cid }) => cid))];
      const tree: Tree = {
        format: spec.format,
        diskBytes: WRAPPER_BYTES + diskBytes,
        names: [spec.name],
        fingerprint,
        entryCount,
        needs,
        bootId: this.bootId,
      };
      const earlierNames = entry.tree?.names ?? [];
      this.publish(entry, wrapper, tree);
      claim.keep(tree.diskBytes);
      // A tree that replaces a damaged one takes over its names, so that the links to it work again.
      for (const name of earlierNames) this.nameTree(entry, name);
    } catch (error) {
      catalog.discard([wrapper], claim.keep());
      throw error;
    } finally {
      claim.release();
      for (const part of spec.parts) files.restamp(part);
      await source.close();
    }
  }

  private publish(entry: Entry, wrapper: string, tree: Tree): void {
    const { layout, catalog } = this.store;
    if (catalog.entries.get(entry.cid) !== entry) throw dropped(entry);
    catalog.retireTree(entry);
    const path = layout.path('trees', entry.cid);
    renameSync(wrapper, path);
    try {
      catalog.update(entry, { tree });
    } catch (error) {
      renameSync(path, wrapper);
      throw error;
    }
    this.intactAtMs.set(tree, performance.now());
  }

  private nameTree(entry: Entry, name: string): string {
    const { tree } = entry;
    if (!tree) throw dropped(entry);
    const path = this.store.layout.path('trees', entry.cid, name);
    if (tree.names.includes(name)) return path;
    try {
      symlinkSync(tree.names[0], path);
    } catch (error) {
      if (!hasCode(error, 'EEXIST')) throw error; // An agent died between the link and the record.
    }
    tree.names.push(name);
    this.store.catalog.update(entry, {});
    return path;
  }
}

/** CHANGED has the fetch start again. */
function dropped({ cid }: Entry): DcacheError {
  return new DcacheError('CHANGED', `the cached copy of ${cid} was damaged while it was being unpacked`);
}
