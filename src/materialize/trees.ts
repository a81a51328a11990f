/** Unpacks each CID's tree once however many ask for it, and checks a tree before it is reused. */
import { open } from 'node:fs/promises';
import { SingleFlight } from '../async/singleflight.ts';
import { unlessAborted } from '../async/waiting.ts';
import { bootId } from '../os/process-id.ts';
import type { ArrivingFile, GrowingFile } from '../store/downloads/arriving-file.ts';
import { diskBytesOf, type Entry, type Tree } from '../store/entries/entry.ts';
import { type TreeSpec, WRAPPER_BYTES } from '../store/entries/stored-trees.ts';
import type { Reservation } from '../store/space/quota.ts';
import type { Store } from '../store/store.ts';
import type { Unpacker, UnpackJob } from './unpacker.ts';

/** Root can write to a read-only tree. Looking at every member at every hit would cost more than the hit. */
const MAX_RECHECK_MS = 10_000;
/** Over a hundred times what looking at a member costs, so a small tree is checked often and yet cheaply. */
const RECHECK_MS_PER_MEMBER = 1;
/** A tar up to this size is read through in a fraction of a second. */
const QUICKLY_MEASURED_BYTES = 16 * 2 ** 20;
/** An archive and its tree seldom take more than this many times the archive's size. */
const USUAL_EXPANSION = 8;
/** Measuring goes this far past twice the quota, for the sake of the message. A bomb could go on for hours. */
const EXTRA_MEASURED_BYTES = 2 ** 30;

export class Trees {
  private readonly bootId = bootId();
  /** By CID, or by the file that is still arriving and has none yet. */
  private readonly jobs = new SingleFlight<string | ArrivingFile, void>();
  private readonly checks = new SingleFlight<Tree, boolean>();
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
    if (!entry.tree || (!isReady && entry.tree === tree))
      await this.jobs.join(entry.cid, (stop) => this.unpackStored(entry, spec, stop), signal);
    return this.store.trees.pathOf(entry, spec);
  }

  /**
   * Gives `pathOf` a head start by unpacking a file while it arrives. Rejects if the file cannot be unpacked. If it is
   * the download that fails or proves needless, this just ends, and `published` says why.
   */
  unpackEarly(file: ArrivingFile, published: Promise<Entry>, spec: TreeSpec, signal: AbortSignal): Promise<void> {
    const work = async (unwanted: AbortSignal) => {
      const needless = new AbortController();
      const stop = AbortSignal.any([unwanted, needless.signal]);
      // Once the file has a CID, `pathOf` joins this job by it, unless equal content under another URI got there first.
      const onPublished = ({ cid, tree }: Entry) =>
        stop.aborted || tree || this.jobs.has(cid) || file.hasFailed ? needless.abort() : this.jobs.alias(file, cid);
      published.then(onPublished, () => {});
      try {
        await this.unpack(await file.openGrowing(stop), published, spec, stop);
      } catch (error) {
        if (!file.hasFailed && !needless.signal.aborted) throw error;
      }
    };
    return this.jobs.join(file, work, signal);
  }

  /** Looks at every member now, and returns false if the entry has a tree that was altered. */
  async inspect({ cid, tree }: Entry): Promise<boolean> {
    // A tree from before a reboot is not damaged. It is unpacked again at its next use.
    return tree?.bootId !== this.bootId || this.checks.joinNext(tree, () => this.check(cid, tree));
  }

  /** Looks at every member, unless that was done a moment ago. */
  private async isIntact(cid: string, tree: Tree, signal: AbortSignal): Promise<boolean> {
    if (tree.bootId !== this.bootId) return false;
    const ageMs = performance.now() - (this.intactAtMs.get(tree) ?? -Infinity);
    if (ageMs < Math.min(MAX_RECHECK_MS, tree.entryCount * RECHECK_MS_PER_MEMBER)) return true;
    // A check cannot be stopped, so it is shared even after its callers have given up.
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

  private async unpackStored(entry: Entry, spec: TreeSpec, stop: AbortSignal): Promise<void> {
    await this.store.trees.dropUnlessLeased(entry);
    const file = await open(this.store.files.pathOf(entry));
    const waitBeyond = async () => ({ availableBytes: entry.sizeBytes, complete: true });
    const source = { fd: file.fd, sizeBytes: () => entry.sizeBytes, waitBeyond, close: () => file.close() };
    await this.unpack(source, Promise.resolve(entry), spec, stop);
  }

  private async unpack(source: GrowingFile, published: Promise<Entry>, spec: TreeSpec, stop: AbortSignal) {
    const { files, trees } = this.store;
    const { format, label, parts } = spec;
    const fill = async (treeDir: string, reservation: Reservation) => {
      const signal = AbortSignal.any([stop, reservation.revoked]);
      const reserve = this.reserverFor(reservation, source, spec);
      // A pack from the first release may name a file by a CID that is now only a key of its entry.
      const paths = parts.flatMap((part) => [part.cid, ...part.keys].map((key) => [key, files.pathOf(part)]));
      const job = { source, format, treeDir, label, reserve, storedPaths: Object.fromEntries(paths), signal };
      const { diskBytes, fingerprint, entryCount } = await this.unpacker.unpack(job);
      // The tree is published only after this node's own digests have given the CID.
      const entry = await unlessAborted(published, signal);
      return { entry, tree: { format, diskBytes, fingerprint, entryCount, bootId: this.bootId } };
    };
    try {
      this.intactAtMs.set(await trees.create(spec, fill), performance.now());
    } finally {
      await source.close();
    }
  }

  /** A tar tells its size only at its end. One that may not fit is read through before anything is evicted for it. */
  private reserverFor(reservation: Reservation, source: GrowingFile, { parts }: TreeSpec): UnpackJob['reserve'] {
    const { quotaBytes } = this.store.totals();
    const partsBytes = [...new Set(parts)].reduce((sum, { sizeBytes }) => sum + diskBytesOf(sizeBytes), 0);
    let measuredBytes: number | undefined;
    return async (totalBytes, measure) => {
      const archiveBytes = source.sizeBytes();
      const usualBytes = USUAL_EXPANSION * archiveBytes;
      const mayNotFit = usualBytes > quotaBytes || archiveBytes + totalBytes > usualBytes;
      const isWorthMeasuring = mayNotFit || archiveBytes <= QUICKLY_MEASURED_BYTES;
      if (isWorthMeasuring && !reservation.hasRoomFor(WRAPPER_BYTES + totalBytes))
        measuredBytes ??= await measure?.(2 * quotaBytes + EXTRA_MEASURED_BYTES);
      await reservation.growTo(
        WRAPPER_BYTES + (measuredBytes ?? totalBytes),
        diskBytesOf(source.sizeBytes()) + partsBytes,
      );
    };
  }
}
