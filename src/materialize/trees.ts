/** The store's trees: unpacked once for each CID however many ask, checked before reuse, and published by renaming. */
import { chmodSync, mkdirSync, renameSync, symlinkSync } from 'node:fs';
import { open } from 'node:fs/promises';
import { join } from 'node:path';
import { DcacheError, hasCode } from '../api/errors.ts';
import { SharedJob, SingleFlight } from '../async/singleflight.ts';
import { unlessAborted } from '../async/waiting.ts';
import { bootId } from '../os/process-id.ts';
import type { ArrivingFile, GrowingFile } from '../store/arriving-file.ts';
import type { Entry, Tree } from '../store/entry.ts';
import type { Reservation } from '../store/quota.ts';
import { diskBytesOf } from '../store/staging.ts';
import type { Store } from '../store/store.ts';
import type { Unpacker, UnpackJob } from './unpacker.ts';

/** Root can write to a read-only tree. Looking at every member at every hit would cost more than the hit. */
const MAX_RECHECK_MS = 10_000;
/** Over a hundred times what looking at a member costs, so a small tree is checked often and yet cheaply. */
const RECHECK_MS_PER_MEMBER = 1;
/** The directory that holds a tree under its names. */
export const WRAPPER_BYTES = 4096;
/** A tar up to this size is read through in a fraction of a second. */
const QUICKLY_MEASURED_BYTES = 16 * 2 ** 20;
/** An archive and its tree seldom take more than this many times the archive's size. */
const USUAL_EXPANSION = 8;
/** Measuring goes this far past twice the quota, for the sake of the message. A bomb could go on for hours. */
const EXTRA_MEASURED_BYTES = 2 ** 30;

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
  private readonly checks = new SingleFlight<Tree, boolean>();
  private readonly intactAtMs = new WeakMap<Tree, number>();
  /** When a request was last given each tree. */
  private readonly givenAtMs = new WeakMap<Tree, number>();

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
    const path = await this.store.disk.withRoom(spec.label, () => this.nameTree(entry, spec.name));
    if (entry.tree) this.givenAtMs.set(entry.tree, performance.now());
    return path;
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
    return { fd: file.fd, sizeBytes: () => entry.sizeBytes, waitBeyond, close: () => file.close() };
  }

  private async unpack(
    openSource: () => Promise<GrowingFile>,
    published: Promise<Entry>,
    spec: TreeSpec,
    stop: AbortSignal,
  ): Promise<void> {
    const { disk } = this.store;
    const source = await openSource();
    try {
      await disk.withRoom(`${spec.label}, unpacked,`, () => this.tryToUnpack(source, published, spec, stop));
      await disk.keepInodesFree();
    } finally {
      await source.close();
    }
  }

  private async tryToUnpack(
    source: GrowingFile,
    published: Promise<Entry>,
    spec: TreeSpec,
    stop: AbortSignal,
  ): Promise<void> {
    const { layout, quota, files, catalog } = this.store;
    const needs = [...new Set(spec.parts.map(({ cid }) => cid))];
    const endRelinking = files.beginRelinking(needs);
    const claim = quota.reserve(spec.format === 'pack' ? spec.label : `${spec.label}, with its unpacked tree,`);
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
        reserve: this.reserverFor(claim, source, spec),
        // A pack from the first release may name a file by a CID that is now only a key of its entry.
        storedPaths: Object.fromEntries(
          spec.parts.flatMap((part) => [part.cid, ...part.keys].map((key) => [key, files.pathOf(part)])),
        ),
        signal,
      });
      chmodSync(treeDir, 0o555);
      // Nothing is shown until this node's own digests have given the CID.
      const entry = await unlessAborted(published, signal);
      const tree: Tree = {
        format: spec.format,
        diskBytes: WRAPPER_BYTES + diskBytes,
        names: [spec.name],
        fingerprint,
        entryCount,
        needs,
        bootId: this.bootId,
      };
      this.publish(entry, wrapper, tree);
      claim.keep(tree.diskBytes);
    } catch (error) {
      catalog.discardTreeAt(wrapper, claim.keep(), needs);
      throw error;
    } finally {
      claim.release();
      endRelinking();
    }
  }

  /** A tar tells its size only at its end. One that may not fit is read through before anything is evicted for it. */
  private reserverFor(claim: Reservation, source: GrowingFile, { parts }: TreeSpec): UnpackJob['reserve'] {
    const { limitBytes } = this.store.quota;
    const partsBytes = [...new Set(parts)].reduce((sum, { sizeBytes }) => sum + diskBytesOf(sizeBytes), 0);
    let measuredBytes: number | undefined;
    return async (totalBytes, measure) => {
      const archiveBytes = source.sizeBytes();
      const usualBytes = USUAL_EXPANSION * archiveBytes;
      const mayNotFit = usualBytes > limitBytes || archiveBytes + totalBytes > usualBytes;
      if ((mayNotFit || archiveBytes <= QUICKLY_MEASURED_BYTES) && !claim.hasRoomFor(WRAPPER_BYTES + totalBytes))
        measuredBytes ??= await measure?.(2 * limitBytes + EXTRA_MEASURED_BYTES);
      await claim.growTo(WRAPPER_BYTES + (measuredBytes ?? totalBytes), diskBytesOf(source.sizeBytes()) + partsBytes);
    };
  }

  private publish(entry: Entry, wrapper: string, tree: Tree): void {
    const { layout, catalog, replacedTrees } = this.store;
    if (catalog.entries.get(entry.cid) !== entry) throw dropped(entry);
    if (entry.tree) {
      // A tree that replaces a damaged one takes over its names, so that the links to it work again.
      for (const name of entry.tree.names) if (name !== tree.names[0]) symlinkSync(tree.names[0], join(wrapper, name));
      tree.names = [tree.names[0], ...entry.tree.names.filter((name) => name !== tree.names[0])];
      replacedTrees.add(entry.cid, entry.tree, this.givenAtMs.get(entry.tree));
      catalog.note(entry, { tree: undefined });
    }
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
    if (this.store.catalog.hasName(tree.names, name)) return path;
    try {
      symlinkSync(tree.names[0], path);
    } catch (error) {
      if (!hasCode(error, 'EEXIST')) throw error; // An agent died between the link and the record.
    }
    this.store.catalog.addName(entry, tree.names, name);
    return path;
  }
}

/** CHANGED has the fetch start again. */
function dropped({ cid }: Entry): DcacheError {
  return new DcacheError('CHANGED', `the cached copy of ${cid} was damaged while it was being unpacked`);
}
