/** The hdfs://, webhdfs:// and swebhdfs:// origin: files and directories, over WebHDFS. */

import { userInfo } from 'node:os';
import { posix } from 'node:path';
import { LRUCache } from 'lru-cache';
import * as v from 'valibot';
import { DcacheError, hasCode } from '../../api/errors.ts';
import { encodePath, percentDecode } from '../../api/percent.ts';
import { redact } from '../../api/redact.ts';
import type { Settings } from '../../api/settings.ts';
import { type Listing, listDirectory } from '../directory.ts';
import { checkEntryCount, goneIsChanged } from '../failures.ts';
import type { Mounts } from '../file/mounts.ts';
import type { HttpClients } from '../http/http-client.ts';
import type { OriginEntry, OriginFile, OriginResource } from '../origin.ts';
import { inParallel } from '../parallel.ts';
import type { Piece } from '../ranges.ts';
import type { Remotes } from '../remote.ts';
import { DataNodes } from './datanodes.ts';
import { loadHadoopConfig } from './hadoop-config.ts';
import { readTokenFiles, tokenFor } from './hadoop-tokens.ts';
import { absoluteUriOf, type NameService, nameServiceOf } from './namenodes.ts';
import { type Call, WebHdfs } from './webhdfs.ts';

/** Forgetting which NameNode is active costs one request. */
const MAX_NAME_SERVICES = 64;

const Status = v.object({
  type: v.picklist(['FILE', 'DIRECTORY', 'SYMLINK']),
  pathSuffix: v.pipe(v.optional(v.string(), ''), v.excludes('/')),
  fileId: v.optional(v.string()),
  length: v.pipe(v.number(), v.safeInteger(), v.minValue(0)),
  modificationTime: v.number(),
  owner: v.optional(v.string()),
  group: v.optional(v.string()),
  permission: v.optional(v.string()),
  aclBit: v.optional(v.boolean()),
  encBit: v.optional(v.boolean()),
  symlink: v.optional(v.string(), ''),
});
type Status = v.InferOutput<typeof Status>;
/** One file for each kind of file in a directory. */
type Samples = Map<string, { path: string; status: Status }>;
const StatusReply = v.object({ FileStatus: Status });
const ListReply = v.object({ FileStatuses: v.object({ FileStatus: v.array(Status) }) });
const BatchReply = v.object({
  DirectoryListing: v.object({ partialListing: ListReply, remainingEntries: v.number() }),
});

export class HdfsOrigin {
  private readonly active = new LRUCache<string, string>({ max: MAX_NAME_SERVICES });

  constructor(
    private readonly http: HttpClients,
    private readonly remotes: Remotes,
    private readonly mounts: Mounts,
    private readonly hdfsHttp: string | undefined,
  ) {}

  async probe(uri: string, signal: AbortSignal, settings: Settings): Promise<OriginResource> {
    const url = new URL(uri);
    if (
      /^[^/]/.test(url.pathname) ||
      [...url.searchParams.keys()].some((key) => !/^(delegation|user\.name)$/.test(key))
    ) {
      throw new DcacheError('USAGE', `${redact(uri)} is not of the form hdfs://[HOST[:PORT]]/PATH; write "?" as %3F`);
    }
    const config = await loadHadoopConfig(settings, this.mounts, signal);
    const nameService = nameServiceOf(url, config, this.hdfsHttp);
    const authentication = await this.authentication(url, nameService, settings, signal);
    const session = new WebHdfs(this.http.for(settings), nameService.addresses, authentication, this.active);
    const path = posix.resolve('/', percentDecode(url.pathname));
    const resource = await new Tree(session, this.remotes, `${url.protocol}//${url.host}`).probe(path, signal);
    return { ...resource, absoluteUri: absoluteUriOf(url, config) };
  }

  private async authentication(
    url: URL,
    nameService: NameService,
    settings: Settings,
    signal: AbortSignal,
  ): Promise<Record<string, string>> {
    if (url.search !== '') return Object.fromEntries(url.searchParams);
    const delegation =
      settings.HADOOP_TOKEN?.trim() ??
      (await tokenFor(nameService, await readTokenFiles(settings.HADOOP_TOKEN_FILE_LOCATION, this.mounts, signal)));
    return delegation ? { delegation } : { 'user.name': settings.HADOOP_USER_NAME ?? settings.USER ?? loginName() };
  }
}

/** The files of one name service, as one user sees them. */
class Tree {
  private readonly dataNodes: DataNodes;
  private canPage = true;

  constructor(
    private readonly session: WebHdfs,
    private readonly remotes: Remotes,
    /** The scheme and authority that the user wrote. */
    private readonly root: string,
  ) {
    this.dataNodes = new DataNodes(session);
  }

  async probe(path: string, signal: AbortSignal): Promise<OriginResource> {
    const status = await this.remotes.retrying(signal, () => this.status(path, signal));
    if (status.type === 'DIRECTORY') return this.directory(posix.join(path, '/'), signal);
    await this.proveReadable(path, status, signal);
    return this.file(path, status);
  }

  private call(path: string, query: Call['query'], signal: AbortSignal): Call {
    return { name: this.nameOf(path), path, query, signal };
  }

  private nameOf(path: string): string {
    return this.root + encodePath(path);
  }

  private identityOf(path: string): string {
    return `hdfs://${encodePath(path)}?namenodes=${this.session.id}`;
  }

  private async status(path: string, signal: AbortSignal): Promise<Status> {
    return (await this.session.json(this.call(path, { op: 'GETFILESTATUS' }, signal), StatusReply)).FileStatus;
  }

  /** A status is given to users who may not read the file. A redirect proves that right, but not the right to decrypt. */
  private async proveReadable(path: string, status: Status, signal: AbortSignal): Promise<void> {
    if (needsKey(status)) {
      return this.remotes.retrying(signal, async () => {
        for await (const _ of (await this.open(path, 0, 1, signal)).body);
      });
    }
    const call = this.call(path, { op: 'OPEN', length: '1' }, signal);
    (await this.remotes.retrying(signal, () => this.session.ask(call))).discard();
  }

  private file(path: string, status: Status): OriginFile {
    return this.remotes.file({
      name: this.nameOf(path),
      identity: this.identityOf(path),
      version: versionOf(status),
      sizeBytes: status.length,
      joinable: true,
      open: (start, end, signal) => this.open(path, start, end, signal),
      currentVersion: async (signal) => versionOf(await this.status(path, signal)),
    });
  }

  /** No read is conditional, so only the confirmation at the end holds the ranges to one version. */
  private async open(path: string, start: number, end: number, signal: AbortSignal): Promise<Piece> {
    return { start, end, body: await this.dataNodes.open({ name: this.nameOf(path), path, signal }, start, end) };
  }

  private directory(root: string, signal: AbortSignal): Promise<OriginResource> {
    const name = this.nameOf(root);
    const list = async (listing: Listing, signal: AbortSignal) => {
      // Files with one owner, group and mode are readable alike, so one of them answers for all.
      const samples: Samples = new Map();
      await listing.walk((prefix) => this.entries(root, prefix, samples, signal));
      await inParallel([...samples.values()], ({ path, status }) => this.proveReadable(path, status, signal));
    };
    const fill = (listing: Listing, signal: AbortSignal) => list(listing, signal).catch(goneIsChanged(name));
    return listDirectory({ name, identity: this.identityOf(root), fill, readWhole: this.remotes.readWhole }, signal);
  }

  private async entries(root: string, prefix: string, samples: Samples, signal: AbortSignal) {
    const entryOf = (status: Status): OriginEntry => {
      const path = prefix + status.pathSuffix;
      if (status.type === 'DIRECTORY') return { type: 'directory', path };
      if (status.type === 'SYMLINK') return { type: 'symlink', path, target: status.symlink };
      // An encryption zone is a directory, and each has its own key.
      const kind = [status.permission, status.owner, status.group, needsKey(status) && prefix, status.aclBit && path];
      samples.set(JSON.stringify(kind), { path: root + path, status });
      return { type: 'file', path, sizeBytes: status.length, file: this.file(root + path, status) };
    };
    const name = this.nameOf(root);
    const entries: OriginEntry[] = [];
    for await (const status of this.children(root + prefix, signal)) {
      checkEntryCount(name, entries.push(entryOf(status)));
    }
    return entries;
  }

  private async *children(path: string, signal: AbortSignal): AsyncIterable<Status> {
    const ask = <T>(query: Call['query'], schema: v.GenericSchema<unknown, T>) =>
      this.remotes.retrying(signal, () => this.session.json(this.call(path, query, signal), schema));
    for (let after = {}; this.canPage; ) {
      const page = await ask({ op: 'LISTSTATUS_BATCH', ...after }, BatchReply).catch((error) => {
        // Hadoop 2.7 does not know the operation.
        if (!hasCode(error, 'USAGE')) throw error;
        this.canPage = false;
      });
      if (page === undefined) break;
      const statuses = page.DirectoryListing.partialListing.FileStatuses.FileStatus;
      yield* statuses;
      const startAfter = statuses.at(-1)?.pathSuffix;
      if (page.DirectoryListing.remainingEntries === 0 || startAfter === undefined) return;
      after = { startAfter };
    }
    yield* (await ask({ op: 'LISTSTATUS' }, ListReply)).FileStatuses.FileStatus;
  }
}

/** An overwrite makes a new fileId and an append a new length, so a young time stamp needs no wait. */
function versionOf({ fileId, length, modificationTime }: Status): string {
  return `${fileId ?? ''} ${length} ${modificationTime}`;
}

function needsKey({ encBit = false, length }: Status): boolean {
  return encBit && length > 0;
}

function loginName(): string {
  try {
    return userInfo().username;
  } catch {
    throw new DcacheError('CONFIG', 'this process has no user name to give HDFS; set HADOOP_USER_NAME');
  }
}
