/** A task's directory: places its resources, and after a run takes away the links that nobody else needs. */
import * as fs from 'node:fs';
import { dirname, join } from 'node:path';
import { classify, DcacheError, hasCode } from '../model/errors.ts';
import { networkFileSystemOf } from '../model/network-file-system.ts';
import { makeCopies } from './copies.ts';
import { makeLinks } from './links.ts';
import { type Listed, NOTICES_DIRECTORY, type Notice, Notices, RENEW_MS } from './notices.ts';
import { type Placed, targetOf } from './placing.ts';

/** A run's stay in the directory. */
export interface Stay {
  /** A file with the JSON of the fetch. */
  readonly resourcesFile: string;
  leave(): void;
}

export class TaskDirectory {
  readonly path: string;
  /** Its device and inode, by which the agent checks that it sees the same directory. */
  readonly id: string;
  private readonly notices: Notices;

  constructor(path: string) {
    try {
      fs.mkdirSync(path, { recursive: true });
      const { dev, ino } = fs.statSync(path, { bigint: true });
      this.id = `${dev}:${ino}`;
      this.path = fs.realpathSync.native(path);
    } catch (error) {
      if (hasCode(error, 'EEXIST', 'ENOTDIR')) throw new DcacheError('NAME_TAKEN', `${path} is not a directory`);
      throw classify(error, `cannot make the directory ${path}`);
    }
    this.notices = new Notices(this.path);
  }

  /** Fails before anything is downloaded if a name is plainly taken. */
  checkFree(names: readonly string[]): void {
    for (const name of names) {
      if (name.split('/')[0] === NOTICES_DIRECTORY)
        throw new DcacheError('USAGE', `the name ${NOTICES_DIRECTORY} is reserved`);
      targetOf(join(this.path, name));
    }
  }

  copy(resources: readonly Placed[], cacheDir: string): void {
    makeCopies(resources, cacheDir, this.refuseIfRunning);
  }

  async link(resources: readonly Placed[], cacheDir: string): Promise<void> {
    if (makeLinks(resources, cacheDir, this.refuseIfRunning).length === resources.length) return;
    // A link that was there already may be a run's, which would remove it.
    if (this.notices.exist) {
      this.notices.post(
        'keep',
        resources.map(({ name, path }) => ({ name, path })),
      );
      await this.notices.waitForLeavers();
    }
    makeLinks(resources, cacheDir, this.refuseIfRunning);
  }

  async enter(resources: readonly Placed[], cacheDir: string, copy: boolean | undefined): Promise<Stay> {
    const resourcesFile = this.notices.post('run', resources);
    const renew = () => fs.utimes(resourcesFile, new Date(), new Date(), () => {});
    const renewal = setInterval(renew, RENEW_MS).unref();
    const newParents = resources.flatMap(({ link }) => this.missingParentsOf(link));
    let made: Placed[] = [];
    const leave = () => {
      clearInterval(renewal);
      this.leave(resourcesFile, resources, made, newParents);
    };
    try {
      await this.notices.waitForLeavers();
      const beforeReplacing = (resource: Placed) => this.refuseIfRunning(resource, resourcesFile);
      if (copy) makeCopies(resources, cacheDir, beforeReplacing);
      else made = makeLinks(resources, cacheDir, beforeReplacing);
    } catch (error) {
      leave();
      throw error;
    }
    return { resourcesFile, leave };
  }

  private leave(
    runNotice: string,
    used: readonly Placed[],
    made: readonly Placed[],
    newParents: readonly string[],
  ): void {
    // The command may have removed its whole directory.
    if (!fs.existsSync(runNotice)) return;
    // Other nodes' notices can show late there, so nothing proves that a link is unused.
    if (networkFileSystemOf(this.path)) {
      this.notices.remove([runNotice]);
      return;
    }
    const leaving = this.notices.post('leaving', []);
    fs.rmSync(runNotice);
    const notices = this.notices.read();
    const running = notices.filter(({ meaning, isLive }) => meaning === 'run' && isLive);
    const withMeaning = (wanted: Notice['meaning']) => notices.filter(({ meaning }) => meaning === wanted);
    const lists = (some: readonly Notice[], { name, path }: Listed) =>
      some.some(({ resources }) => resources.some((other) => other.name === name && other.path === path));
    // A notice that cannot be read may be about any link.
    const isUsed = (resource: Placed) =>
      lists(running, resource) || running.some(({ resources }) => resources.length === 0);

    const ours = used.filter((resource) => made.includes(resource) || lists(withMeaning('left'), resource));
    const unkept = ours.filter((resource) => !lists(withMeaning('keep'), resource));
    for (const resource of unkept) if (!isUsed(resource)) unlinkIfUnchanged(resource);
    if (unkept.some(isUsed)) this.notices.post('left', unkept.filter(isUsed));
    if (running.length === 0) for (const parent of newParents) removeIfEmpty(parent);
    const othersAreHere = notices.some(
      ({ file, meaning, isLive }) => isLive && file !== leaving && /run|leaving/.test(meaning),
    );
    this.notices.remove(othersAreHere ? [leaving] : notices.map(({ file }) => file));
  }

  private readonly refuseIfRunning = ({ name, link }: Placed, ownNotice?: string): void => {
    const uses = ({ file, meaning, isLive, resources }: Notice) =>
      file !== ownNotice &&
      meaning === 'run' &&
      isLive &&
      resources.some((other) => other.name === name && other.path === targetOf(link));
    if (!this.notices.read().some(uses)) return;
    const remedy = 'Wait for it, or use another --dir.';
    throw new DcacheError('NAME_TAKEN', `${link} links to another version, which a running task is using. ${remedy}`);
  };

  /** Deepest first. */
  private missingParentsOf(link: string): string[] {
    const parent = dirname(link);
    return fs.existsSync(parent) ? [] : [parent, ...this.missingParentsOf(parent)];
  }
}

function unlinkIfUnchanged({ link, path }: Placed): void {
  try {
    if (fs.readlinkSync(link) === path) fs.unlinkSync(link);
  } catch {} // The command has removed or replaced it.
}

function removeIfEmpty(directory: string): void {
  try {
    fs.rmdirSync(directory);
  } catch {} // The command has put something there.
}
