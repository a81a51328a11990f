/** What the workload fetches: files, archives, a directory and a file that keeps changing, each with its own check. */
import { createHash, randomBytes } from 'node:crypto';
import { mkdir, readFile, rename, utimes, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { KiB, LONG_AGO, MiB } from '../rig/data.ts';
import type { Origin } from '../rig/origin.ts';
import { run } from '../rig/process.ts';
import type { Scope } from '../rig/scope.ts';

/** With the archives and the directory, about 130 MiB when cached. */
const FILE_SIZES = [0, 1, KiB, 256 * KiB, 300 * KiB, MiB, 2 * MiB, 3 * MiB, 5 * MiB, 9 * MiB, 12 * MiB, 20 * MiB];
const ARCHIVES = ['a.tar', 'b.tgz', 'c.tgz', 'd.tgz', 'e.tgz', 'f.tar'];
const CHANGING_FILE_BYTES = 600 * KiB;

export interface Good {
  /** Names it to `fetch`, with the link called "it". */
  args: string[];
  /** To be called as a fetch begins. The function that it returns throws if the link has a wrong byte. */
  expectation(): (link: string) => Promise<void>;
}

export async function createGoods(scope: Scope, origin: Origin): Promise<{ goods: Good[]; change(): Promise<void> }> {
  const root = await scope.directory();
  const publish = async (path: string) => {
    await utimes(path, LONG_AGO, LONG_AGO);
    return `${(await origin.publish(path)).url}#it`;
  };
  const goods: Good[] = [];
  for (const sizeBytes of FILE_SIZES) {
    const path = join(root, `${sizeBytes}.bin`);
    const expectation = await writeFiles(path, { '': sizeBytes });
    goods.push({ args: [await publish(path)], expectation });
  }
  const smallFiles = Object.fromEntries(Array.from({ length: 150 }, (_, n) => [`d${n % 7}/f${n}`, 200 * n]));
  for (const name of ARCHIVES) {
    const tree = join(root, `${name}.tree`);
    const expectation = await writeFiles(tree, { ...smallFiles, big: 3 * MiB });
    await run(scope, ['tar', '--create', '--auto-compress', '--file', join(root, name), '--directory', tree, '.']);
    goods.push({ args: ['--archives', await publish(join(root, name))], expectation });
  }
  const expectation = await writeFiles(join(root, 'directory'), { ...smallFiles, shard0: 2 * MiB, shard1: 4 * MiB });
  goods.push({ args: [`${root}/directory#it`], expectation });
  const changing = await changingFile(join(root, 'changing'));
  return { goods: [...goods, changing, changing], change: changing.change };
}

async function writeFiles(root: string, sizes: Record<string, number>): Promise<Good['expectation']> {
  const digests = new Map<string, string>();
  for (const [name, sizeBytes] of Object.entries(sizes)) {
    const bytes = randomBytes(sizeBytes);
    await mkdir(dirname(join(root, name)), { recursive: true });
    await writeFile(join(root, name), bytes);
    digests.set(name, digestOf(bytes));
  }
  return () => async (link) => {
    for (const [name, digest] of digests) {
      if (digestOf(await readFile(join(link, name))) !== digest) throw new Error(`${join(link, name)} has wrong bytes`);
    }
  };
}

async function changingFile(path: string): Promise<Good & { change(): Promise<void> }> {
  const versions: string[] = [];
  let oldestCurrent = 0;
  const change = async () => {
    const bytes = randomBytes(CHANGING_FILE_BYTES);
    versions.push(digestOf(bytes));
    await writeFile(`${path}.new`, bytes);
    await rename(`${path}.new`, path);
    oldestCurrent = versions.length - 1;
  };
  await change();
  const expectation = () => {
    const oldestAllowed = oldestCurrent;
    return async (link: string) => {
      if (!versions.includes(digestOf(await readFile(link)), oldestAllowed))
        throw new Error(`${link} is stale or wrong`);
    };
  };
  return { args: [`${path}#it`], expectation, change };
}

function digestOf(bytes: Buffer): string {
  return createHash('sha256').update(bytes).digest('hex');
}
