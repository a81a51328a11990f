/** Clears a task's directory of what runs and copies that have ended have left there. Any task may do it, at any time. */
import { lstatSync, readlinkSync, rmdirSync, unlinkSync } from 'node:fs';
import { join } from 'node:path';
import { checkName } from '../../api/resource.ts';
import { networkFileSystemOf } from '../../os/network-file-system.ts';
import { removeCopy } from './copies.ts';
import type { Notice, Notices } from './marker-files.ts';
import { abandoned, liveRuns, spent } from './marker-rules.ts';
import { isAside, quietly } from './placing.ts';

/** Thousands of tasks may share a network directory. Each adds one notice, so this many keep the dead ones few. */
const NETWORK_SAMPLE = 8;

/** On a network file system other nodes' notices can show late, so nothing proves that a link is unused. */
export function runsRemoveLinks(dir: string): boolean {
  return !networkFileSystemOf(dir);
}

/** Anyone who may post could list any name, so only a draft, or a link that is the poster's own, is removed. */
export function sweep(dir: string, notices: Notices): void {
  if (!notices.exist) return;
  const pathOf = (name: string) => join(dir, checkName(name));
  const clear = (all: readonly Notice[]) => {
    for (const { name, path, uid } of abandoned(all)) {
      quietly(() => {
        const link = pathOf(name);
        if (readlinkSync(link) === path && lstatSync(link).uid === uid) unlinkSync(link);
      });
    }
    const over = spent(all);
    for (const { name } of over.flatMap(({ meaning, links = [] }) => (meaning === 'copying' ? links : [])))
      quietly(() => isAside(name) && removeCopy(pathOf(name)));
    if (liveRuns(all).length === 0) {
      const deepestFirst = over.flatMap(({ parents }) => parents).sort((a, b) => b.length - a.length);
      for (const name of deepestFirst) quietly(() => rmdirSync(pathOf(name)));
    }
    notices.remove(over.map(({ file }) => file));
  };

  if (!runsRemoveLinks(dir)) {
    clear([...notices.read('copying'), ...notices.sample('run', NETWORK_SAMPLE)]);
    return;
  }
  const all = notices.read();
  if (abandoned(all).length === 0) clear(all);
  else notices.changing(() => clear(notices.read()));
}
