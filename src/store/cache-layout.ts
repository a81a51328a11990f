/** Where things are in a cache directory, and whether a directory may be one. */
import { randomUUID } from 'node:crypto';
import { mkdir, readdir, realpath, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { DcacheError } from '../api/errors.ts';
import { networkFileSystemOf } from '../os/network-file-system.ts';

const FORMAT = 'v1';

export const AREAS = ['files', 'manifests', 'trees'] as const;
type Area = (typeof AREAS)[number];

export class CacheLayout {
  readonly root: string;
  readonly lock: string;

  private constructor(readonly cacheDir: string) {
    this.root = join(cacheDir, FORMAT);
    this.lock = join(this.root, 'lock');
  }

  static async prepare(cacheDir: string): Promise<CacheLayout> {
    await mkdir(cacheDir, { recursive: true, mode: 0o700 });
    const remote = networkFileSystemOf(cacheDir);
    if (remote) throw new DcacheError('CONFIG', `${cacheDir} is on ${remote}; set --cache-dir to a local disk`);
    const newer = (await readdir(cacheDir)).find((name) => /^v\d+$/.test(name) && name !== FORMAT);
    if (newer)
      throw new DcacheError('CONFIG', `${cacheDir} holds a cache of format ${newer}, which needs a later release`);

    const layout = new CacheLayout(await realpath(cacheDir));
    await mkdir(layout.area('scratch'), { recursive: true, mode: 0o700 });
    for (const area of AREAS) await mkdir(layout.area(area), { recursive: true });
    const remedy = "give each user's agent its own --cache-dir";
    if ((await stat(layout.root)).uid !== process.geteuid?.())
      throw new DcacheError('CONFIG', `${layout.root} belongs to another user; ${remedy}`);
    return layout;
  }

  area(area: Area | 'scratch'): string {
    return join(this.root, area);
  }

  /** Files and trees are directories that hold the content under each name that it was fetched by. */
  path(area: Area, cid: string, name = ''): string {
    // Each hit comes here, and `join` would spend its time on parts that are known to be plain.
    return `${this.root}/${area}/${cid}${name && `/${name}`}`;
  }

  journal(name: string): string {
    return join(this.root, `${name}.jsonl`);
  }

  /** A new path for something that is arriving or being deleted. Recovery deletes any that it has no use for. */
  scratch(): string {
    return `${this.root}/scratch/${randomUUID()}`;
  }
}
