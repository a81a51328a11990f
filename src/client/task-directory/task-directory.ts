/** The directory in which a task's links or copies go. Other tasks may share it. */
import { existsSync, mkdirSync, realpathSync, statSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { classify, DcacheError, hasCode } from '../../api/errors.ts';
import { fileIdOf } from '../../os/file-id.ts';
import { ignoreErrors } from '../../os/ignore-errors.ts';
import { MarkerFiles } from './marker-files.ts';
import { sweep } from './sweep.ts';

export class TaskDirectory {
  readonly path: string;
  readonly markers: MarkerFiles;

  constructor(path: string) {
    this.path = realpathSync.native(path);
    this.markers = new MarkerFiles(this.path);
  }

  /** Makes the directory if it is missing, and cleans up after runs that have ended. */
  static open(path: string): TaskDirectory {
    let directory: TaskDirectory;
    try {
      mkdirSync(path, { recursive: true });
      directory = new TaskDirectory(path);
    } catch (error) {
      if (hasCode(error, 'EEXIST', 'ENOTDIR')) throw new DcacheError('NAME_TAKEN', `${path} is not a directory`);
      throw classify(error, `cannot make the directory ${path}`);
    }
    ignoreErrors(() => sweep(directory));
    return directory;
  }

  /** Identifies the existing directories that the links go into, so the agent can check that it sees the same ones. */
  identifyFor(names: readonly string[]) {
    const identify = (name: string) => {
      const path = realpathSync.native(join(this.path, name));
      return { path, id: fileIdOf(statSync(path, { bigint: true })) };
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
    sweep(this);
  }
}
