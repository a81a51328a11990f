/** A task's directory: places its resources, and after a run takes away the links that nobody else needs. */
import * as fs from 'node:fs';
import { dirname, join, relative } from 'node:path';
import type { FetchRequest } from '../model/api.ts';
import { classify, DcacheError, hasCode } from '../model/errors.ts';
import { fileIdOf } from '../model/file-id.ts';
import { networkFileSystemOf } from '../model/network-file-system.ts';
import { checkName } from '../model/resource.ts';
import { draftPathFor, placeDrafts, removeCopy, writeDraft } from './copies.ts';
import { makeLinks } from './links.ts';
import { NOTICES_DIRECTORY, type Notice, Notices } from './notices.ts';
import { type Delivery, type Guard, isAside, type Placed, quietly, survey, targetOf } from './placing.ts';
import { abandoned, listedBy, spent } from './sharing.ts';

/** A run's stay in the directory. */
export interface Stay {
  /** A file with the JSON of the fetch. */
  readonly resourcesFile: string;
  /** Keeps the links for this process too, which lives on if the run itself is killed. */
  extendTo(pid: number): void;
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
      ({ path: this.path, id: this.id } = identify(path));
    } catch (error) {
      if (hasCode(error, 'EEXIST', 'ENOTDIR')) throw new DcacheError('NAME_TAKEN', `${path} is not a directory`);
      throw classify(error, `cannot make the directory ${path}`);
    }
    this.notices = new Notices(this.path);
  }

  /** Fails before anything is downloaded if the name is plainly taken. */
  checkFree(name: string): void {
    if (name.split('/')[0] === NOTICES_DIRECTORY)
      throw new DcacheError('USAGE', `the name ${NOTICES_DIRECTORY} is reserved`);
    targetOf(join(this.path, name));
  }

  /** The nearest directory that exists above each name, unless that is this one. */
  subdirsOf(names: readonly string[]): FetchRequest['subdirs'] {
    const nearest = (name: string): string =>
      name === '.' || fs.existsSync(join(this.path, name)) ? name : nearest(dirname(name));
    const parents = new Set(names.map((name) => nearest(dirname(name))).filter((name) => name !== '.'));
    return Object.fromEntries([...parents].map((name) => [name, identify(join(this.path, name))]));
  }

  async copy(delivery: Delivery, signal?: AbortSignal): Promise<void> {
    this.check(delivery, true);
    await this.makeCopies(delivery, this.guard(true), signal);
  }

  /** Makes links that stay. One that is there already may be a run's, so runs are told to keep it. */
  async link(delivery: Delivery, signal?: AbortSignal): Promise<void> {
    const stamps = () => delivery.resources.map(({ link }) => fs.lstatSync(link, { throwIfNoEntry: false })?.ctimeMs);
    for (;;) {
      this.check(delivery, false);
      makeLinks(delivery, this.guard(false));
      const before = stamps();
      if (this.notices.exist && this.runsRemoveLinks) {
        this.notices.post('keep', delivery.resources);
        await this.notices.waitOutChanges(signal);
        this.tidy();
      }
      // Otherwise a run removed one before it could hear of this fetch.
      if (stamps().every((stamp, index) => stamp !== undefined && stamp === before[index])) return;
      signal?.throwIfAborted();
    }
  }

  /** Makes links for the length of a run, or copies that stay. */
  async enter(delivery: Delivery, copies: boolean, signal?: AbortSignal): Promise<Stay> {
    const { resources } = delivery;
    this.check(delivery, copies);
    const resourcesFile = this.notices.post('run', resources);
    const commandsNotice = this.notices.post('run', resources);
    const posted = [resourcesFile, commandsNotice];
    const stopRenewing = this.notices.keepFresh(resourcesFile);
    const newParents = resources.flatMap(({ link }) => missingParentsOf(link));
    let made: Placed[] = [];
    const leave = () => {
      stopRenewing();
      // The command may have emptied its whole directory.
      if (fs.existsSync(resourcesFile) && this.runsRemoveLinks) this.handOver(posted, resources, made, newParents);
      else this.notices.remove(posted);
    };
    try {
      await this.notices.waitOutChanges(signal);
      const guard = this.guard(copies, posted);
      if (copies) await this.makeCopies(delivery, guard, signal);
      else made = makeLinks(delivery, guard);
    } catch (error) {
      quietly(leave);
      throw error;
    }
    const extendTo = (pid: number) => quietly(() => this.notices.reassign(commandsNotice, resources, pid));
    return { resourcesFile, extendTo, leave };
  }

  private async makeCopies(delivery: Delivery, guard: Guard, signal?: AbortSignal): Promise<void> {
    this.removeDeadDrafts(this.notices.read('copying'));
    const drafts = new Map(delivery.resources.map((resource) => [resource, draftPathFor(resource.link)]));
    const listed = [...drafts].map(([{ path }, draft]) => ({ name: relative(this.path, draft), path }));
    const notice = this.notices.post('copying', listed);
    const stopRenewing = this.notices.keepFresh(notice);
    try {
      for (const [resource, draft] of drafts) await writeDraft(resource, draft, signal);
      placeDrafts(delivery, drafts, guard);
    } finally {
      stopRenewing();
      for (const draft of drafts.values()) removeCopy(draft);
      this.notices.remove([notice]);
    }
  }

  /** Anyone who may post could list any name, so only what is named like a draft goes. */
  private removeDeadDrafts(notices: readonly Notice[]): void {
    for (const { file, meaning, isLive, links = [] } of notices) {
      if (meaning !== 'copying' || isLive) continue;
      for (const { name } of links) quietly(() => isAside(name) && removeCopy(join(this.path, checkName(name))));
      this.notices.remove([file]);
    }
  }

  /** On a network file system other nodes' notices can show late, so nothing proves that a link is unused. */
  private get runsRemoveLinks(): boolean {
    return !networkFileSystemOf(this.path);
  }

  /** `left` goes up before `run` comes down, so that of runs that end together the last sees what all have made. */
  private handOver(runNotices: string[], used: readonly Placed[], made: Placed[], newParents: string[]): void {
    if (made.length > 0) this.notices.post('left', made);
    this.changing(used, () => {
      this.notices.remove(runNotices);
      const notices = this.notices.read();
      for (const { link, path } of abandoned(used, notices))
        quietly(() => fs.readlinkSync(link) === path && fs.unlinkSync(link));
      if (notices.some(({ meaning, isLive }) => meaning === 'run' && isLive)) return;
      for (const parent of newParents) quietly(() => fs.rmdirSync(parent));
    });
    this.tidy();
  }

  /** Finds what would fail before any link is made, since another task may come to rely on one at once. */
  private check(delivery: Delivery, copies: boolean): void {
    const linked = survey(delivery);
    this.refuseIfRunning(
      linked.filter(({ link, path }) => copies || targetOf(link) !== path),
      copies,
    );
  }

  private guard(copies: boolean, ownNotices: string[] = []): Guard {
    return (resource, replace) =>
      this.changing([resource], () => {
        this.refuseIfRunning([resource], copies, ownNotices);
        replace();
      });
  }

  private refuseIfRunning(replacing: readonly Placed[], copies: boolean, ownNotices: string[] = []): void {
    if (replacing.length === 0) return;
    const runs = this.notices.read('run').filter(({ file, isLive }) => isLive && !ownNotices.includes(file));
    const isUsed = listedBy(runs);
    const busy = replacing.find(({ name, link, path }) => {
      const current = targetOf(link) ?? path;
      // Another task may just have put the same version there.
      return (copies || current !== path) && isUsed({ name, path: current });
    });
    if (!busy) return;
    const remedy = 'Wait for it, or use another --dir.';
    throw new DcacheError('NAME_TAKEN', `${busy.link} cannot be replaced while a running task uses it. ${remedy}`);
  }

  private changing(links: readonly Placed[], change: () => void): void {
    const notice = this.notices.post('changing', links);
    try {
      change();
    } finally {
      this.notices.remove([notice]);
    }
  }

  private tidy(): void {
    const notices = this.notices.read();
    this.removeDeadDrafts(notices);
    this.notices.remove(spent(notices).map(({ file }) => file));
  }
}

/** Deepest first. */
function missingParentsOf(link: string): string[] {
  const parent = dirname(link);
  return fs.existsSync(parent) ? [] : [parent, ...missingParentsOf(parent)];
}

function identify(directory: string): { path: string; id: string } {
  return { path: fs.realpathSync.native(directory), id: fileIdOf(fs.statSync(directory, { bigint: true })) };
}
