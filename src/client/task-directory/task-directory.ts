/** The directory in which a task's links or copies go. Other tasks may share it, and any of them may sweep it. */
import { existsSync, lstatSync, mkdirSync, readlinkSync, realpathSync, rmdirSync, unlinkSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { classify, DcacheError, hasCode } from '../../api/errors.ts';
import { checkName } from '../../api/resource.ts';
import { fileIdAt } from '../../os/file-id.ts';
import { ignoreErrors } from '../../os/ignore-errors.ts';
import { networkFileSystemOf } from '../../os/network-file-system.ts';
import { type Marker, MarkerFiles } from './marker-files.ts';
import { abandonedLinks, liveRuns, obsoleteMarkers } from './marker-rules.ts';
import { isTempPath, removeCopy } from './placing.ts';

/** Thousands of tasks may share a network directory. Each adds one marker and checks this many, so dead ones stay few. */
const NETWORK_SAMPLE = 8;

/** On a network file system other nodes' markers can appear late, so nothing proves that a link is unused. */
export function runsRemoveLinks(dir: string): boolean {
  return !networkFileSystemOf(dir);
}

export class TaskDirectory {
  readonly path: string;
  readonly markers: MarkerFiles;

  constructor(path: string) {
    this.path = realpathSync.native(path);
    this.markers = new MarkerFiles(this.path);
  }

  static open(path: string): TaskDirectory {
    let directory: TaskDirectory;
    try {
      mkdirSync(path, { recursive: true });
      directory = new TaskDirectory(path);
    } catch (error) {
      if (hasCode(error, 'EEXIST', 'ENOTDIR')) throw new DcacheError('NAME_TAKEN', `${path} is not a directory`);
      throw classify(error, `cannot make the directory ${path}`);
    }
    ignoreErrors(() => directory.sweep());
    return directory;
  }

  /** Identifies the existing directories that the links go into, so the agent can check that it sees the same ones. */
  identifyFor(names: readonly string[]) {
    const identify = (name: string) => {
      const path = realpathSync.native(join(this.path, name));
      return { path, id: fileIdAt(path) };
    };
    const nearest = names.map((name) => dirname(this.missingParentsOf(name).at(-1) ?? name));
    const subdirs = [...new Set(nearest)].filter((name) => name !== '.').map((name) => [name, identify(name)]);
    return { dir: this.path, dirId: identify('.').id, subdirs: Object.fromEntries(subdirs) };
  }

  /** The deepest comes first. */
  missingParentsOf(name: string): string[] {
    const parent = dirname(name);
    return parent === '.' || existsSync(join(this.path, parent)) ? [] : [parent, ...this.missingParentsOf(parent)];
  }

  /** Removes a run's marker, and the links that no other task needs. */
  endRun(marker: string): void {
    this.markers.remove([marker]);
    this.sweep();
  }

  /** Removes what ended runs and killed copies have left. */
  sweep(): void {
    const { markers } = this;
    if (!markers.exist) return;
    if (!runsRemoveLinks(this.path)) {
      this.clear([...markers.read('copying'), ...markers.sample('run', NETWORK_SAMPLE)]);
      return;
    }
    const all = markers.read();
    if (abandonedLinks(all).length === 0) this.clear(all);
    else markers.whileChanging(() => this.clear(markers.read()));
  }

  /** A marker could list any name, so only a temporary copy, or a link that the marker's own user made, is removed. */
  private clear(all: readonly Marker[]): void {
    const pathOf = (name: string) => join(this.path, checkName(name));
    for (const { name, path, uid } of abandonedLinks(all)) {
      ignoreErrors(() => {
        const link = pathOf(name);
        if (readlinkSync(link) === path && lstatSync(link).uid === uid) unlinkSync(link);
      });
    }
    const obsolete = obsoleteMarkers(all);
    for (const { name } of obsolete.flatMap(({ kind, links = [] }) => (kind === 'copying' ? links : [])))
      ignoreErrors(() => isTempPath(name) && removeCopy(pathOf(name)));
    if (liveRuns(all).length === 0) {
      const deepestFirst = obsolete.flatMap(({ parents }) => parents).sort((a, b) => b.length - a.length);
      for (const name of deepestFirst) ignoreErrors(() => rmdirSync(pathOf(name)));
    }
    this.markers.remove(obsolete.map(({ file }) => file));
  }
}
