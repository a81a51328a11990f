/** Turns any origin's listing into a directory: checked, sorted, bounded and versioned. */

import { hash } from 'node:crypto';
import pMap from 'p-map';
import { DcacheError } from '../../api/errors.ts';
import { changed, checkEntryCount, goneIsChanged } from '../failures.ts';
import type { OriginDirectory, OriginEntry } from '../origin.ts';

/** This many calls at a time hide a server's latency without crowding out its other clients. */
export const PARALLEL = { concurrency: 8 };

interface DirectorySource extends Pick<OriginDirectory, 'identity' | 'readWhole'> {
  readonly name: string;
  /** It is called a second time to confirm the directory. */
  fill(listing: Listing, signal: AbortSignal): Promise<void>;
}

/** Collects entries. Their paths come from the origin, and so are not trusted. */
export class Listing {
  private readonly entries = new Map<string, OriginEntry>();

  constructor(private readonly name: string) {}

  /** Adds the entry and any parents that it implies. */
  add(entry: OriginEntry): void {
    const { path } = entry;
    const known = this.entries.get(path);
    if (known?.type === 'directory' && entry.type === 'directory') return;
    const unusable = (why: string) => new DcacheError('USAGE', `${this.name} holds ${JSON.stringify(path)}, ${why}`);
    if (/(^|\/)\.{0,2}(\/|$)|\0/.test(path)) throw unusable('which cannot be the path of a file');
    if (known !== undefined) throw unusable('which names both a file and something else');
    this.entries.set(path, entry);
    checkEntryCount(this.name, this.entries.size);
    if (path.includes('/')) this.add({ type: 'directory', path: path.slice(0, path.lastIndexOf('/')) });
  }

  isDirectory(path: string): boolean {
    return this.entries.get(path)?.type === 'directory';
  }

  /** Adds a tree for an origin that lists one directory at a time. `list` is given "" or a path that ends in "/". */
  async walk(list: (prefix: string) => Promise<readonly OriginEntry[]>): Promise<void> {
    for (let level = ['']; level.length > 0; ) {
      const below: string[] = [];
      const addEntries = async (prefix: string) => {
        for (const entry of await list(prefix)) {
          this.add(entry);
          if (entry.type === 'directory') below.push(`${entry.path}/`);
        }
      };
      await pMap(level, addEntries, PARALLEL);
      level = below;
    }
  }

  sorted(): OriginEntry[] {
    return [...this.entries.values()].sort((a, b) => (a.path < b.path ? -1 : 1));
  }
}

export async function listDirectory(source: DirectorySource, signal: AbortSignal): Promise<OriginDirectory> {
  const { name, identity, fill, readWhole } = source;
  const list = async (signal: AbortSignal) => {
    const listing = new Listing(name);
    await fill(listing, signal);
    return listing.sorted();
  };
  const entries = await list(signal);
  const version = versionOf(entries);
  const confirm = async (signal: AbortSignal) => {
    if (versionOf(await list(signal).catch(goneIsChanged(name))) !== version) throw changed(name);
  };
  return { type: 'directory', identity, version, entries, readWhole, confirm };
}

function versionOf(entries: readonly OriginEntry[]): string {
  const fields = entries.map((entry) => {
    const detail = entry.type === 'file' ? entry.file.version : entry.type === 'symlink' ? entry.target : '';
    return [entry.type, entry.path, detail];
  });
  return hash('sha256', JSON.stringify(fields));
}
