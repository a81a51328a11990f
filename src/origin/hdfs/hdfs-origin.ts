/** The hdfs://, webhdfs:// and swebhdfs:// origin: files and directories, over WebHDFS. */

import { userInfo } from 'node:os';
import { posix } from 'node:path';
import { LRUCache } from 'lru-cache';
import pMap from 'p-map';
import * as v from 'valibot';
import { DcacheError } from '../../api/errors.ts';
import { encodePath, percentDecode } from '../../api/percent.ts';
import { redact } from '../../api/redact.ts';
import type { Settings } from '../../api/settings.ts';
import { type Listing, listDirectory, PARALLEL } from '../directory/listing.ts';
import { checkEntryCount, goneIsChanged, ignoring } from '../failures.ts';
import type { CreateOrigin, OriginEntry, OriginFile, OriginResource } from '../origin.ts';
import type { RemoteFiles } from '../ranges/remote-files.ts';
import { DataNodes } from './datanodes.ts';
import { loadHadoopConfig } from './hadoop-config.ts';
import { readTokenFiles, tokenFor } from './hadoop-tokens.ts';
import { absoluteUriOf, nameServiceOf } from './namenodes.ts';
import { type Query, WebHdfs } from './webhdfs.ts';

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
const StatusReply = v.object({ FileStatus: Status });
const ListReply = v.object({ FileStatuses: v.object({ FileStatus: v.array(Status) }) });
const BatchReply = v.object({
  DirectoryListing: v.object({ partialListing: ListReply, remainingEntries: v.number() }),
});

export const createOrigin: CreateOrigin = ({ mounts, remote, hdfsHttp, httpClient }) => {
  const active = new LRUCache<string, string>({ max: MAX_NAME_SERVICES });

  async function probe(uri: string, signal: AbortSignal, settings: Settings): Promise<OriginResource> {
    const url = new URL(uri);
    const hasOtherQuery = [...url.searchParams.keys()].some((key) => key !== 'delegation' && key !== 'user.name');
    if (hasOtherQuery || /^[^/]/.test(url.pathname)) {
      throw new DcacheError('USAGE', `${redact(uri)} is not of the form hdfs://[HOST[:PORT]]/PATH; write "?" as %3F`);
    }
    const config = await loadHadoopConfig(settings, mounts, signal);
    const nameService = nameServiceOf(url, config, hdfsHttp);
    const token = async () =>
      tokenFor(nameService, await readTokenFiles(settings.HADOOP_TOKEN_FILE_LOCATION, mounts, signal));
    const authentication = url.search
      ? Object.fromEntries(url.searchParams)
      : loginOf(settings, settings.HADOOP_TOKEN?.trim() ?? (await token()));
    const root = `${url.protocol}//${url.host}`;
    const session = new WebHdfs(await httpClient(settings), root, nameService.addresses, authentication, active);
    const resource = await new HdfsFiles(session, remote).probe(
      posix.resolve('/', percentDecode(url.pathname)),
      signal,
    );
    return { ...resource, absoluteUri: absoluteUriOf(url, config) };
  }
  return { probe };
};

/** The files of one name service, as one user sees them. */
class HdfsFiles {
  private readonly dataNodes: DataNodes;
  private canPage = true;

  constructor(
    private readonly session: WebHdfs,
    private readonly remote: RemoteFiles,
  ) {
    this.dataNodes = new DataNodes(session);
  }

  async probe(path: string, signal: AbortSignal): Promise<OriginResource> {
    const status = await this.remote.retrying(signal, () => this.status(path, signal));
    if (status.type === 'DIRECTORY') return this.directory(posix.join(path, '/'), signal);
    await this.proveReadable(path, status, signal);
    return this.file(path, status);
  }

  private identityOf(path: string): string {
    return `hdfs://${encodePath(path)}?namenodes=${this.session.id}`;
  }

  private async status(path: string, signal: AbortSignal): Promise<Status> {
    return (await this.session.json(path, { op: 'GETFILESTATUS' }, StatusReply, signal)).FileStatus;
  }

  /** A status needs no right to read. A redirect proves that right, and a read proves the right to decrypt. */
  private proveReadable(path: string, status: Status, signal: AbortSignal): Promise<void> {
    return this.remote.retrying(signal, async () => {
      if (needsKey(status)) for await (const _ of await this.dataNodes.open(path, 0, 1, signal));
      else (await this.session.ask(path, { op: 'OPEN', length: '1' }, signal)).discard();
    });
  }

  private file(path: string, status: Status): OriginFile {
    return this.remote.file({
      name: this.session.nameOf(path),
      identity: this.identityOf(path),
      version: versionOf(status),
      sizeBytes: status.length,
      joinable: true,
      // No read is conditional, so only the confirmation at the end holds the ranges to one version.
      open: async (start, end, ...rest) => ({ start, end, body: await this.dataNodes.open(path, start, end, ...rest) }),
      currentVersion: async (signal) => versionOf(await this.status(path, signal)),
    });
  }

  private directory(root: string, signal: AbortSignal): Promise<OriginResource> {
    const name = this.session.nameOf(root);
    const fill = (listing: Listing, signal: AbortSignal) => this.fill(root, listing, signal).catch(goneIsChanged(name));
    return listDirectory({ name, identity: this.identityOf(root), fill, readWhole: this.remote.readWhole }, signal);
  }

  private async fill(root: string, listing: Listing, signal: AbortSignal): Promise<void> {
    // Files with the same owner, group and mode have the same readers, so only one of them is checked.
    const samples = new Map<string, { path: string; status: Status }>();
    const entryOf = (prefix: string, status: Status): OriginEntry => {
      const path = prefix + status.pathSuffix;
      if (status.type === 'DIRECTORY') return { type: 'directory', path };
      if (status.type === 'SYMLINK') return { type: 'symlink', path, target: status.symlink };
      // An encryption zone is a directory, and each has its own key.
      const kind = [status.permission, status.owner, status.group, needsKey(status) && prefix, status.aclBit && path];
      samples.set(JSON.stringify(kind), { path: root + path, status });
      return { type: 'file', path, sizeBytes: status.length, file: this.file(root + path, status) };
    };
    const name = this.session.nameOf(root);
    await listing.walk(async (prefix) => {
      const entries: OriginEntry[] = [];
      for await (const status of this.children(root + prefix, signal)) {
        checkEntryCount(name, entries.push(entryOf(prefix, status)));
      }
      return entries;
    });
    await pMap(samples.values(), ({ path, status }) => this.proveReadable(path, status, signal), PARALLEL);
  }

  private async *children(path: string, signal: AbortSignal): AsyncIterable<Status> {
    const ask = <T>(query: Query, schema: v.GenericSchema<unknown, T>) =>
      this.remote.retrying(signal, () => this.session.json(path, query, schema, signal));
    for (let after = {}; this.canPage; ) {
      // Hadoop 2.7 does not know the operation.
      const page = await ask({ op: 'LISTSTATUS_BATCH', ...after }, BatchReply).catch(ignoring('USAGE'));
      if (page === undefined) break;
      const statuses = page.DirectoryListing.partialListing.FileStatuses.FileStatus;
      yield* statuses;
      const startAfter = statuses.at(-1)?.pathSuffix;
      if (page.DirectoryListing.remainingEntries === 0 || startAfter === undefined) return;
      after = { startAfter };
    }
    this.canPage = false;
    yield* (await ask({ op: 'LISTSTATUS' }, ListReply)).FileStatuses.FileStatus;
  }
}

/** An overwrite makes a new fileId and an append a new length, so a recent timestamp needs no wait. */
function versionOf({ fileId, length, modificationTime }: Status): string {
  return `${fileId ?? ''} ${length} ${modificationTime}`;
}

function needsKey({ encBit = false, length }: Status): boolean {
  return encBit && length > 0;
}

function loginOf(settings: Settings, delegation: string | undefined): Query {
  if (delegation) return { delegation };
  try {
    return { 'user.name': settings.HADOOP_USER_NAME ?? settings.USER ?? userInfo().username };
  } catch {
    throw new DcacheError('CONFIG', 'this process has no user name to give HDFS; set HADOOP_USER_NAME');
  }
}
