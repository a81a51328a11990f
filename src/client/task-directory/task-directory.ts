/** A task's directory: places its resources there, in agreement with the other tasks that share it. */
import { existsSync, lstatSync, mkdirSync, realpathSync, statSync } from 'node:fs';
import { dirname, join, relative } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { classify, DcacheError, hasCode } from '../../api/errors.ts';
import type { Resource } from '../../api/resource.ts';
import type { FetchRequest } from '../../api/socket-api.ts';
import { fileIdOf } from '../../os/file-id.ts';
import type { ProcessId } from '../../os/process-id.ts';
import { draftPathFor, placeDrafts, removeCopy, writeDraft } from './copies.ts';
import { hasSameContent, isSourceOf, mayBeLockedSource } from './in-place.ts';
import { makeLinks } from './links.ts';
import { NOTICES_DIRECTORY, type Notice, Notices } from './marker-files.ts';
import { listedBy, liveRuns } from './marker-rules.ts';
import {
  type Delivery,
  type Guard,
  isForeign,
  linkTargetOf,
  namesIn,
  type Placed,
  quietly,
  survey,
  targetOf,
} from './placing.ts';
import { runsRemoveLinks, sweep } from './sweep.ts';

/** Runs that wait to copy look again after a random time of up to this, so that they do not keep meeting. */
const MAX_BACKOFF_MS = 100;

export class TaskDirectory {
  readonly path: string;
  /** Its device and inode, by which the agent checks that it sees the same directory. */
  readonly id: string;
  private readonly notices: Notices;
  /** What `expect` has been told, by name. */
  private readonly expected = new Map<string, Resource>();

  private constructor(path: string) {
    ({ path: this.path, id: this.id } = identify(path));
    this.notices = new Notices(this.path);
  }

  /** Makes it if it is missing. Runs that have ended may not have been cleared up after yet, so it does that too. */
  static open(path: string): TaskDirectory {
    let directory: TaskDirectory;
    try {
      mkdirSync(path, { recursive: true });
      directory = new TaskDirectory(path);
    } catch (error) {
      if (hasCode(error, 'EEXIST', 'ENOTDIR')) throw new DcacheError('NAME_TAKEN', `${path} is not a directory`);
      throw classify(error, `cannot make the directory ${path}`);
    }
    quietly(() => directory.sweep());
    return directory;
  }

  /** A command may have removed its own directory. */
  static existing(path: string): TaskDirectory | undefined {
    return existsSync(path) ? new TaskDirectory(path) : undefined;
  }

  /** Fails before anything is downloaded if the name is plainly taken. A run's copy may be there from another run. */
  expect(resource: Resource, placing: 'link' | 'copy' | 'sharedCopy'): void {
    const { name } = resource;
    if (name.split('/')[0] === NOTICES_DIRECTORY)
      throw new DcacheError('USAGE', `the name ${NOTICES_DIRECTORY} is reserved`);
    this.expected.set(name, resource);
    const link = join(this.path, name);
    const isSource = isSourceOf(resource, link);
    if (isSource && placing !== 'link') throw isOwnSource(link);
    if (placing === 'copy' || (placing === 'link' && !isSource && !mayBeLockedSource(resource))) targetOf(link);
  }

  /** The nearest directory that exists above each name, unless that is this one. */
  subdirsOf(names: readonly string[]): FetchRequest['subdirs'] {
    const nearest = (name: string): string =>
      name === '.' || existsSync(join(this.path, name)) ? name : nearest(dirname(name));
    const parents = new Set(names.map((name) => nearest(dirname(name))).filter((name) => name !== '.'));
    return Object.fromEntries([...parents].map((name) => [name, identify(join(this.path, name))]));
  }

  /** Whether some link of a run would stay after it, as one does that takes the place of a fetch's link. */
  keepsLinksOfRun(names: readonly string[]): boolean {
    if (!runsRemoveLinks(this.path)) return true;
    const isLink = (name: string) => linkTargetOf(join(this.path, name)) !== undefined;
    const jarsIn = (name: string) =>
      namesIn(join(this.path, dirname(name)))
        .filter((file) => /\.jar$/i.test(file))
        .map((jar) => join(dirname(name), jar));
    const linked = names.flatMap((name) => (/(^|\/)\*$/.test(name) ? jarsIn(name) : name)).filter(isLink);
    if (linked.length === 0) return false;
    const used = new Set(this.notices.read('run').flatMap(({ links = [] }) => links.map(({ name }) => name)));
    return linked.some((name) => !used.has(name));
  }

  async copy(delivery: Delivery, signal?: AbortSignal): Promise<void> {
    await this.check(delivery, true, signal);
    await this.copying(delivery, (drafts) => this.makeCopies(delivery, drafts, signal));
  }

  /** Makes links that stay. One that is there already may be a run's, so runs are told to keep it. */
  async link(all: Delivery, signal?: AbortSignal): Promise<void> {
    const delivery = await stillToPlace(all, (resource) => this.isSource(resource, signal));
    const stamps = () => delivery.resources.map(({ link }) => lstatSync(link, { throwIfNoEntry: false })?.ctimeMs);
    for (;;) {
      await this.check(delivery, false, signal);
      makeLinks(delivery, this.guard(false));
      const before = stamps();
      if (this.notices.exist && runsRemoveLinks(this.path)) {
        this.notices.post('keep', delivery.resources);
        await this.notices.waitOutChanges(signal);
        this.sweep();
      }
      // Otherwise a run removed one before it could hear of this fetch.
      if (stamps().every((stamp, index) => stamp !== undefined && stamp === before[index])) return;
      signal?.throwIfAborted();
    }
  }

  /** Makes links for as long as `owner` lives. Returns the run's notice, which has the JSON of the fetch. */
  async enter(all: Delivery, owner: ProcessId, signal?: AbortSignal): Promise<string> {
    const delivery = await stillToPlace(all, (resource) => this.isSource(resource, signal));
    await this.check(delivery, false, signal);
    const notice = this.notices.post('run', all.resources, { owner });
    try {
      await this.notices.waitOutChanges(signal);
      const parents = new Set(delivery.resources.flatMap(({ name }) => this.missingParentsOf(name)));
      const made = makeLinks(delivery, this.guard(false, notice));
      // This goes up now, since there may be nobody to post it when the command has ended.
      if (made.length > 0 && runsRemoveLinks(this.path)) this.notices.post('left', made, { parents: [...parents] });
      return notice;
    } catch (error) {
      quietly(() => this.leave(notice));
      throw error;
    }
  }

  /** As `enter`, with copies that stay. Runs that want the same copy take turns, so that one makes it for all. */
  async enterWithCopies(all: Delivery, owner: ProcessId, signal?: AbortSignal): Promise<string> {
    const paths = new Set(all.resources.map(({ path }) => path));
    const rivals = (own?: string) =>
      this.notices
        .read('copying')
        .filter(
          ({ file, isLive, links }) => file !== own && isLive && (links?.some(({ path }) => paths.has(path)) ?? true),
        );
    const tryAlone = async (drafts: ReadonlyMap<Placed, string>, own: string) => {
      if (rivals(own).length > 0) return undefined;
      const delivery = await stillToPlace(all, (resource) => this.isCopied(resource, signal));
      await this.check(delivery, true, signal);
      await this.makeCopies(delivery, drafts, signal);
      return this.notices.post('run', all.resources, { owner });
    };
    for (;;) {
      const others = rivals();
      const notice = others.length === 0 && (await this.copying(all, tryAlone));
      if (notice) return notice;
      await this.notices.awaitSignsOfLife(others, signal);
      await sleep(MAX_BACKOFF_MS * Math.random());
      signal?.throwIfAborted();
    }
  }

  /** Ends a run, and removes the links that nobody else needs. */
  leave(notice: string): void {
    this.notices.remove([notice]);
    this.sweep();
  }

  private sweep(): void {
    sweep(this.path, this.notices);
  }

  private async isSource(resource: Placed, signal?: AbortSignal): Promise<boolean> {
    const { name, path, link } = resource;
    const expected = this.expected.get(name);
    const isItself = isSourceOf(resource, link);
    if (!expected?.cid && !expected?.sha256) return isItself;
    if (!isItself && !mayBeLockedSource(expected)) return false;
    if (await hasSameContent(path, link, signal)) return true;
    if (!isItself) return false;
    const remedy = 'Use another --dir to get the bytes that were asked for.';
    throw new DcacheError('NAME_TAKEN', `${link} differs from its lock or digest, and was left alone. ${remedy}`);
  }

  /** A run that has the copy may be writing to it, so its notice counts for more than the bytes do. */
  private async isCopied(resource: Placed, signal?: AbortSignal): Promise<boolean> {
    // The jars of `DIR/*` were not known to `expect`.
    if (isSourceOf(resource, resource.link)) throw isOwnSource(resource.link);
    const isAlongside = ({ links, isLive, renewedAtMs }: Notice) =>
      links && (isLive || renewedAtMs >= performance.timeOrigin);
    const isShared = listedBy(this.notices.read('run').filter(isAlongside));
    return isShared(resource) || hasSameContent(resource.path, resource.link, signal);
  }

  /** Announces a draft for each resource for as long as `work` takes, and then removes those that are left. */
  private async copying<T>(
    { resources }: Delivery,
    work: (drafts: ReadonlyMap<Placed, string>, notice: string) => Promise<T>,
  ): Promise<T> {
    const drafts = new Map(resources.map((resource) => [resource, draftPathFor(resource.link)]));
    const listed = [...drafts].map(([{ path }, draft]) => ({ name: relative(this.path, draft), path }));
    const notice = this.notices.post('copying', listed);
    const stopRenewing = this.notices.keepFresh(notice);
    try {
      return await work(drafts, notice);
    } finally {
      stopRenewing();
      for (const draft of drafts.values()) removeCopy(draft);
      this.notices.remove([notice]);
    }
  }

  private async makeCopies(delivery: Delivery, drafts: ReadonlyMap<Placed, string>, signal?: AbortSignal) {
    for (const resource of delivery.resources) await writeDraft(resource, drafts.get(resource) as string, signal);
    placeDrafts(delivery, drafts, this.guard(true));
  }

  /** Finds what would fail before any link is made, since another task may come to rely on one at once. */
  private async check(delivery: Delivery, copies: boolean, signal?: AbortSignal): Promise<void> {
    const replacing = survey(delivery).filter(({ link, path }) => copies || targetOf(link) !== path);
    if (replacing.length === 0) return;
    const runs = liveRuns(this.notices.read('run'));
    await this.notices.awaitSignsOfLife(
      runs.filter((run) => firstUsed(replacing, [run], copies)),
      signal,
    );
    this.refuseIfRunning(replacing, copies);
    // A link of a run that has ended must go, or the one that replaced it would pass for a fetch's.
    this.sweep();
  }

  private guard(copies: boolean, ownNotice?: string): Guard {
    return (resource, replace) =>
      this.notices.changing(() => {
        this.refuseIfRunning([resource], copies, ownNotice);
        replace();
      });
  }

  private refuseIfRunning(replacing: readonly Placed[], copies: boolean, ownNotice?: string): void {
    const runs = liveRuns(this.notices.read('run')).filter(({ file }) => file !== ownNotice);
    const busy = firstUsed(replacing, runs, copies);
    if (!busy) return;
    const remedy = 'Wait for it, or use another --dir.';
    throw new DcacheError('NAME_TAKEN', `${busy.link} cannot be replaced while a running task uses it. ${remedy}`);
  }

  private missingParentsOf(name: string): string[] {
    const parent = dirname(name);
    return parent === '.' || existsSync(join(this.path, parent)) ? [] : [parent, ...this.missingParentsOf(parent)];
  }
}

/** Leaves out the resources whose names have them already, as a local file's own name does. */
async function stillToPlace(
  { resources, cacheDir }: Delivery,
  isThere: (resource: Placed) => Promise<boolean>,
): Promise<Delivery> {
  const rest: Placed[] = [];
  for (const resource of resources)
    if (!(isForeign(resource.link, cacheDir) && (await isThere(resource)))) rest.push(resource);
  return { resources: rest, cacheDir };
}

function isOwnSource(link: string): DcacheError {
  return new DcacheError(
    'NAME_TAKEN',
    `${link} is the original, so no copy can have its name. Use another --dir or #NAME.`,
  );
}

/** The first resource whose name has a link that one of the runs is using. */
function firstUsed(replacing: readonly Placed[], runs: readonly Notice[], copies: boolean): Placed | undefined {
  const isUsed = listedBy(runs);
  return replacing.find(({ name, link, path }) => {
    const current = targetOf(link) ?? path;
    // Another task may just have put the same version there.
    return (copies || current !== path) && isUsed({ name, path: current });
  });
}

function identify(directory: string): { path: string; id: string } {
  return { path: realpathSync.native(directory), id: fileIdOf(statSync(directory, { bigint: true })) };
}
