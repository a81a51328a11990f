/** Lists a local directory. A relative symlink that leaves it is replaced by what it points to. */

import { posix } from 'node:path';
import { DcacheError } from '../../api/errors.ts';
import type { Listing } from '../directory.ts';
import { checkEntryCount, goneIsChanged } from '../failures.ts';
import type { OriginEntry } from '../origin.ts';
import { inParallel } from '../parallel.ts';
import { isOldEnough } from '../settle.ts';
import { leavesDirectory } from '../symlinks.ts';
import { type BulkDisk, batchesOf, MAX_BATCH_ENTRIES, untilAllDone } from './disk-batches.ts';
import { type Destination, MEMBER_FLAGS, type Member, type Seen } from './disk-reader.ts';
import type { LocalFiles } from './local-files.ts';
import type { Mounts } from './mounts.ts';

/** A directory that is listed whole: the one that was asked for, or one that takes a link's place. */
interface Tree {
  /** Where it is on the disk. It ends in "/". */
  readonly source: string;
  /** Where it is in the listing: "", or a path that ends in "/". */
  readonly prefix: string;
  /** The tree that holds the link. */
  readonly outer?: Tree;
}

export interface Lister {
  readonly mounts: Mounts;
  readonly files: LocalFiles;
  readonly mainDisk: BulkDisk;
  /** The main thread's, or a worker's. */
  diskFor(entryCount: number): BulkDisk;
}

export class LocalListing {
  /** Runs ahead of the listing, which has an entry only once it has been inspected. */
  private nameCount = 0;

  /** `root` ends in "/". */
  constructor(
    private readonly root: string,
    private readonly listing: Listing,
    private readonly lister: Lister,
    private readonly signal: AbortSignal,
  ) {}

  async fill(): Promise<void> {
    const { root } = this;
    const links = await this.addAllButLeavingLinks({ source: root, prefix: '' });
    if (links.length === 0) return;
    // Cycles are found by real paths.
    const [real] = await this.ask(root, (disk) => disk.follow([root]));
    await this.replace(links, { source: posix.join((real as Destination).path, '/'), prefix: '' });
  }

  /** Gives the links that leave the tree, by their paths in it. */
  private async addAllButLeavingLinks(tree: Tree): Promise<string[]> {
    const shape = { directories: new Set<string>(), targetsByLink: new Map<string, string>() };
    // The walk starts with "", and goes on with paths in the listing.
    const list = async (listedPrefix: string) => {
      const below = listedPrefix.slice(tree.prefix.length);
      const members = await this.membersOf(tree.source + below);
      const entries = await inParallel(members, async (member): Promise<OriginEntry | undefined> => {
        const path = below + member.name;
        if (member.type === 'file') return this.fileEntry(tree.prefix + path, tree.source + path, member.seen);
        if (member.type === 'symlink') return void shape.targetsByLink.set(path, member.target);
        shape.directories.add(path);
        return { type: 'directory', path: tree.prefix + path };
      });
      return entries.filter((entry) => entry !== undefined);
    };
    await this.listing.walk(list).catch(goneIsChanged(this.root));
    const links: string[] = [];
    for (const [link, target] of shape.targetsByLink) {
      if (leavesDirectory(link, shape)) links.push(link);
      else this.listing.add({ type: 'symlink', path: tree.prefix + link, target });
    }
    return links;
  }

  private async replace(links: string[], tree: Tree): Promise<void> {
    const follow = (some: string[]) =>
      this.ask(tree.source, (disk) => disk.follow(some.map((link) => tree.source + link)));
    const destinations = await inParallel(batchesOf(links), (batch) => untilAllDone(batch, follow));
    for (const [index, destination] of destinations.flat().entries()) {
      const path = tree.prefix + links[index];
      if (destination.type === 'file') this.listing.add(await this.fileEntry(path, destination.path, destination.seen));
      else await this.addDirectory(path, posix.join(destination.path, '/'), tree);
    }
  }

  /** In place of the link at `path`. */
  private async addDirectory(path: string, source: string, outer: Tree): Promise<void> {
    let top = outer;
    for (let tree: Tree | undefined = outer; tree; tree = tree.outer) {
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

  private async membersOf(directory: string): Promise<Member[]> {
    // A thread inspects members on the same trip. Without one, their number shows whether to start one.
    const list = (disk: BulkDisk) => disk.list(directory, disk === this.lister.mainDisk ? 0 : MAX_BATCH_ENTRIES);
    const { members, rest } = await this.ask(directory, list);
    this.nameCount += members.length + rest.length;
    checkEntryCount(this.root, this.nameCount);
    const inspect = (children: typeof rest) => this.ask(directory, (disk) => disk.inspect(directory, children));
    return [members, ...(await inParallel(batchesOf(rest), (children) => untilAllDone(children, inspect)))].flat();
  }

  private async fileEntry(path: string, source: string, seen: Seen): Promise<OriginEntry> {
    const { files } = this.lister;
    const place = { path: source, flags: MEMBER_FLAGS };
    const file = isOldEnough(seen) ? files.file(place, seen) : await files.probe(place, this.signal);
    return { type: 'file', path, sizeBytes: file.sizeBytes, file };
  }

  private ask<T>(directory: string, call: (disk: BulkDisk) => Promise<T>): Promise<T> {
    return this.lister.mounts.run(directory, this.signal, () => call(this.lister.diskFor(this.nameCount)));
  }
}
