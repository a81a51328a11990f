/** A real Python installation to unpack, archives of it, and the check that a tree is the same. */
import { mkdir, readdir, symlink } from 'node:fs/promises';
import { join } from 'node:path';
import { describeFile, type TestFile } from './data.ts';
import { Child, run } from './process.ts';
import type { Scope } from './scope.ts';

/** Each takes the archive's path and then its members. */
const PACKERS = {
  tgz: ['tar', '--hard-dereference', '-czf'],
  /** For archives that would take minutes at the usual level. */
  'fast.tgz': ['tar', '--hard-dereference', '--use-compress-program=gzip -1', '-cf'],
  tar: ['tar', '--hard-dereference', '-cf'],
  'tar.zst': ['tar', '--hard-dereference', '--zstd', '-cf'],
  'tar.bz2': ['tar', '--hard-dereference', '--bzip2', '-cf'],
  /** The usual level would take minutes. */
  'tar.xz': ['tar', '--hard-dereference', '--use-compress-program=xz -1', '-cf'],
  zip: ['zip', '--quiet', '--recurse-paths', '--symlinks'],
  jar: ['jar', '--create', '--no-manifest', '--file'],
};
export type Format = keyof typeof PACKERS;

export interface Tree {
  path: string;
  sizeBytes: number;
  entryCount: number;
}

export interface Archive extends TestFile {
  tree: Tree;
  /** The directories of the unpacked archive that each equal `tree`. */
  roots: string[];
}

/** The directory that was given, or else the Python installation on this machine that is nearest to `sizeBytes`. */
export async function chooseTree(scope: Scope, { tree, sizeBytes }: { tree?: string; sizeBytes: number }) {
  const candidates = await Promise.all((tree ? [tree] : await pythons(scope)).map((path) => measure(scope, path)));
  const [nearest] = candidates.sort((a, b) => Math.abs(a.sizeBytes - sizeBytes) - Math.abs(b.sizeBytes - sizeBytes));
  if (!nearest) throw new Error('found no Python installation; name one with --tree');
  return nearest;
}

/** With `copies`, the archive holds the tree that many times, side by side. */
export async function pack(scope: Scope, tree: Tree, format: Format, copies?: number): Promise<Archive> {
  const directory = await scope.directory();
  const path = join(directory, `tree.${format}`);
  const roots = copies ? Array.from({ length: copies }, (_, index) => `copy${index}/.`) : ['.'];
  const cwd = copies ? join(directory, 'copies') : tree.path;
  if (copies) {
    await mkdir(cwd);
    for (const root of roots) await symlink(tree.path, join(cwd, root));
  }
  await new Child(scope, [...PACKERS[format], path, ...roots], { cwd }).output();
  return { ...(await describeFile(scope, path)), tree, roots };
}

/** Compares every name, file and symlink. */
export async function checkTrees(scope: Scope, { tree, roots }: Pick<Archive, 'tree' | 'roots'>, paths: string[]) {
  for (const copy of paths.flatMap((path) => roots.map((root) => `${path}/${root}`))) {
    await run(scope, ['diff', '--recursive', '--brief', '--no-dereference', `${tree.path}/.`, copy]);
  }
}

/** Those of pyenv, and the standard library of the one on the PATH. */
async function pythons(scope: Scope): Promise<string[]> {
  const ask = async (...argv: string[]) => (await run(scope, argv)).trim();
  const found = await Promise.allSettled([
    ask('python3', '-c', 'import sysconfig; print(sysconfig.get_path("stdlib"))'),
    ask('pyenv', 'root').then(async (root) =>
      (await readdir(join(root, 'versions'))).map((version) => join(root, 'versions', version)),
    ),
  ]);
  return found.flatMap((result) => (result.status === 'fulfilled' ? result.value : []));
}

async function measure(scope: Scope, path: string): Promise<Tree> {
  const sizes = (await run(scope, ['find', `${path}/`, '-mindepth', '1', '-printf', '%s\n'])).trim().split('\n');
  return { path, sizeBytes: sizes.reduce((sum, size) => sum + Number(size), 0), entryCount: sizes.length };
}
