/** Lists a local directory. A relative symlink that leaves it is replaced by what it points to. */

import { posix } from 'node:path';
import pMap from 'p-map';
import { DcacheError } from '../../api/errors.ts';
import { type Listing, PARALLEL } from '../directory/listing.ts';
import { checkEntryCount, goneIsChanged } from '../failures.ts';
import type { OriginEntry } from '../origin.ts';
import { isOldEnough } from '../racy-timestamps.ts';
import type { BulkDisk, Destination, DiskEntry, FileStat } from './disk-reader.ts';
import { batchesOf, ENTRY_FLAGS, MAX_BATCH_ENTRIES, untilAllDone } from './disk-reader.ts';
import type { FileOrigin } from './file-origin.ts';

/** As many links as Linux follows in one path. */
const MAX_HOPS = 40;

/** A directory that is listed whole: the one that was asked for, or one that takes a link's place. */
interface Subtree {
  /** Where it is on the disk. It ends in "/". */
  readonly source: string;
  /** Where it is in the listing: "", or a path that ends in "/". */
  readonly prefix: string;
  /** The tree that holds the link. */
  readonly outer?: Subtree;
}

export class LocalListing {
  /** Counts names before they are inspected and listed, so that the limit on entries applies early. */
  private nameCount = 0;

  /** `root` ends in "/". */
  constructor(
    private readonly root: string,
    private readonly listing: Listing,
    private readonly origin: FileOrigin,
    private readonly signal: AbortSignal,
  ) {}

  async fill(): Promise<void> {
    const { root } = this;
    const links = await this.addAllButLeavingLinks({ source: root, prefix: '' });
    if (links.length === 0) return;
    // Cycles are found by real paths.
    const [real] = await this.onDisk(root, (disk) => disk.follow([root]));
    await this.replace(links, { source: posix.join((real as Destination).path, '/'), prefix: '' });
  }

  /** Returns the links that leave the tree, by their paths in it. */
  private async addAllButLeavingLinks(tree: Subtree): Promise<string[]> {
    const directories = new Set<string>();
    const targetsByLink = new Map<string, string>();
    // The walk starts with "", and goes on with paths in the listing.
    const list = async (listedPrefix: string) => {
      const below = listedPrefix.slice(tree.prefix.length);
      const entries: OriginEntry[] = [];
      const addFile = async (path: string, info?: FileStat) =>
        entries.push(await this.fileEntry(tree.prefix + path, tree.source + path, info));
      const young: string[] = [];
      for (const entry of await this.entriesOf(tree.source + below)) {
        const path = below + entry.name;
        if (entry.type === 'symlink') targetsByLink.set(path, entry.target);
        else if (entry.type === 'directory') {
          directories.add(path);
          entries.push({ type: 'directory', path: tree.prefix + path });
        } else if (isOldEnough(entry.info)) await addFile(path, entry.info);
        else young.push(path);
      }
      await pMap(young, (path) => addFile(path), PARALLEL);
      return entries;
    };
    await this.listing.walk(list).catch(goneIsChanged(this.root));
    const links: string[] = [];
    for (const [link, target] of targetsByLink) {
      if (leavesDirectory(link, directories, targetsByLink)) links.push(link);
      else this.listing.add({ type: 'symlink', path: tree.prefix + link, target });
    }
    return links;
  }

  private async replace(links: string[], tree: Subtree): Promise<void> {
    const follow = (some: string[]) =>
      this.onDisk(tree.source, (disk) => disk.follow(some.map((link) => tree.source + link)));
    for (const [index, destination] of (await inBatches(links, follow)).entries()) {
      const path = tree.prefix + links[index];
      if (destination.type === 'file') this.listing.add(await this.fileEntry(path, destination.path, destination.info));
      else await this.addDirectory(path, posix.join(destination.path, '/'), tree);
    }
  }

  private async addDirectory(path: string, source: string, outer: Subtree): Promise<void> {
    let top = outer;
    for (let tree: Subtree | undefined = outer; tree; tree = tree.outer) {
      top = tree;
      if (!source.startsWith(tree.source)) continue;
      // It is in the listing already, and a second copy might hold this link again.
      const listed = tree.prefix + source.slice(tree.source.length);
      const target = posix.relative(`/${posix.dirname(path)}`, `/${listed}`) || '.';
      return this.listing.add({ type: 'symlink', path, target });
    }
    if (top.source.startsWith(source)) {
      const problem = `the symlink ${this.root}${path} leads to ${source}, which holds the whole directory`;
      throw new DcacheError('USAGE', `${problem}; fetch that instead, or remove the link`);
    }
    this.listing.add({ type: 'directory', path });
    const tree = { source, prefix: `${path}/`, outer };
    await this.replace(await this.addAllButLeavingLinks(tree), tree);
  }

  private async entriesOf(directory: string): Promise<DiskEntry[]> {
    // A worker inspects entries in the same call. The main thread counts them first, to decide whether to start one.
    const list = (disk: BulkDisk) => disk.list(directory, disk === this.origin.disk ? 0 : MAX_BATCH_ENTRIES);
    const { entries, rest } = await this.onDisk(directory, list);
    this.nameCount += entries.length + rest.length;
    checkEntryCount(this.root, this.nameCount);
    const inspect = (names: typeof rest) => this.onDisk(directory, (disk) => disk.inspect(directory, names));
    return entries.concat(await inBatches(rest, inspect));
  }

  private async fileEntry(path: string, source: string, info?: FileStat): Promise<OriginEntry> {
    const { origin, signal } = this;
    const args = { path: source, flags: ENTRY_FLAGS };
    const file = info && isOldEnough(info) ? origin.file(args, info) : await origin.probeFile(args, signal);
    return { type: 'file', path, sizeBytes: file.sizeBytes, file };
  }

  private onDisk<T>(directory: string, call: (disk: BulkDisk) => Promise<T>): Promise<T> {
    return this.origin.mounts.run(directory, this.signal, () => call(this.origin.diskFor(this.nameCount)));
  }
}

async function inBatches<T, R>(items: T[], work: (items: T[]) => Promise<R[]>): Promise<R[]> {
  return (await pMap(batchesOf(items), (batch) => untilAllDone(batch, work), PARALLEL)).flat();
}

/**
 * Whether following the link climbs above the directory, even to come back. It is followed as the kernel does, since
 * `..` after a link is the parent of that link's target. One that dangles, loops or meets an absolute link before it
 * has left does the same in a copy. All paths are relative to the directory.
 */
function leavesDirectory(link: string, directories: Set<string>, targetsByLink: Map<string, string>): boolean {
  const target = targetsByLink.get(link) ?? '';
  if (target.startsWith('/')) return false;
  const resolved = link.split('/').slice(0, -1);
  const segments = target.split('/');
  // The part after the last ".." only descends, and any link in it is checked separately.
  const ahead = segments.slice(0, segments.lastIndexOf('..') + 1);
  for (let hops = 0, segment = ahead.shift(); segment !== undefined; segment = ahead.shift()) {
    if (segment === '' || segment === '.') continue;
    if (segment === '..') {
      if (resolved.pop() === undefined) return true;
      continue;
    }
    const path = [...resolved, segment].join('/');
    const onward = targetsByLink.get(path);
    if (directories.has(path)) resolved.push(segment);
    else if (onward === undefined || onward.startsWith('/') || ++hops > MAX_HOPS) return false;
    else ahead.unshift(...onward.split('/'));
  }
  return false;
}
