/** The requests and replies on the agent's socket. */
import type { ErrorCode } from './errors.ts';
import type { Kind, Resource } from './resource.ts';

/** A client that accepts this type gets progress lines before the reply, and so can tell a slow agent from a stuck one. */
export const JSON_LINES = 'application/x-ndjson';

export const LEASE_NAME = /^\P{Cc}{1,255}$/u;

export interface ResourcesRequest {
  resources: Resource[];
  /** The caller's variables for origins: AWS_*, HADOOP_*, proxies and CAs. */
  settings?: Record<string, string>;
  /** Trusts a version that was checked this recently. */
  maxAgeMs?: number;
}

export interface FetchRequest extends ResourcesRequest {
  /** Where the client will make the links. They keep the entries from eviction. */
  dir?: string;
  /** That directory's device and inode, as the client sees them. */
  dirId?: string;
  /** Existing directories below it that links go into, by their relative names. Each may be a link or a mount. */
  subdirs?: Record<string, { path: string; id: string }>;
  /** The client's user, whose later clients report on links that a shared agent cannot see. */
  uid?: number;
  lease?: NamedLease;
  /** The client will ask for a lease once its links are made, so they need not be where the agent can see them. */
  leasesLater?: boolean;
  /** Tries again after failures that are worth a retry, for this long. */
  retryMs?: number;
  /** Holds the entries for as long as this process lives. */
  process?: { pid: number; start: string };
}

export interface NamedLease {
  name: string;
  ttlMs?: number;
}

export interface LeaseRequest extends NamedLease {
  cids: string[];
}

export interface LockTerms {
  /** False records versions only. */
  read?: boolean;
  /** How long the cluster keeps the bytes: 7 days by default. */
  ttlMs?: number;
  /** The lock fails if fewer nodes can keep them. */
  minCopies?: number;
}

export interface LockRequest extends ResourcesRequest, LockTerms {
  /** A request that is repeated under the same id makes no second promise. */
  id?: string;
}

export interface ReleaseReply {
  released: boolean;
  /** For a lock: the members that did not answer. */
  unanswered?: string[];
}

export interface WarmRequest extends ResourcesRequest {
  /** Ids, hosts or HOST:PORT. Unset means every member. */
  nodes?: string[];
}

export interface WarmReply {
  nodes: { id: string; address: string; ok: boolean; error?: Failure['error'] }[];
}

export interface PurgeReply {
  purged: Listing['entries'];
  /** The entries that matched, but are in use. */
  kept: Listing['entries'];
  /** The URIs that matched nothing in the cache. */
  unmatched: string[];
  freedBytes: number;
}

export interface VerifyReply {
  checkedCount: number;
  /** Without a repair, damage is only `found`. What cannot be `restored` is `dropped` if unused, and else `lost`. */
  damaged: { cid: string; uris: string[]; outcome: 'found' | 'restored' | 'dropped' | 'lost' }[];
}

export interface Fetched {
  uri: string;
  name: string;
  link?: string;
  /** The link's target, in the cache. */
  path: string;
  kind: Kind;
  directory: boolean;
  cid: string;
  sizeBytes: number;
  source: 'cache' | 'peers' | 'origin';
  /** Bytes taken from "origin" and from each peer's address. */
  bytesFrom: Record<string, number>;
}

export interface FetchReply {
  resources: Fetched[];
  cacheDir: string;
  /** Whether the agent can see the request's `process`. It cannot see into a container. */
  watchesProcess: boolean;
}

export interface Progress {
  doneBytes: number;
  /** Unset while some size is unknown. */
  totalBytes?: number;
  /** The resource that is furthest from done, and what is being waited for. */
  waitingFor?: string;
}

export interface Status {
  id: string;
  pid: number;
  /** Unset on an agent that has no cluster key. */
  address?: string;
  joined: boolean;
  memberCount: number;
  members: { id: string; address: string; zone?: string }[];
  /** Why each seed that is not a member could not be reached. */
  seedProblems: Record<string, string>;
  /** The agents that this one has lately met and shares no protocol version with. Each address has the reason. */
  incompatiblePeers?: Record<string, string>;
  cache: { dir: string; usedBytes: number; quotaBytes: number; entryCount: number };
  /** Since the agent started: what it read from origins, and what peers spared them. */
  originBytes: number;
  savedBytes: number;
  transfers: {
    uri: string;
    doneBytes: number;
    sizeBytes?: number;
    bytesFrom: Record<string, number>;
    /** "origin" or peers' addresses; none while it waits for its coordinator. */
    parents: string[];
    bytesPerSecond: number;
  }[];
  /** Only when asked for. */
  cluster?: ClusterStatus;
}

export interface Listing {
  entries: {
    cid: string;
    sizeBytes: number;
    diskBytes: number;
    uris: string[];
    leases: string[];
    /** The locks that this copy is promised to. */
    locks: { id: string; expiresAt: string }[];
    inUse: boolean;
  }[];
}

/** A link that a shared agent cannot see, and that it asks its user's client to check. */
export interface HiddenLink {
  path: string;
  target: string;
  ticket: string;
  /** A directory above the link, and its device and inode as the agent sees them. */
  gate: string;
  gateId: string;
}

export interface Finding {
  check: string;
  /** Only a problem makes `doctor` fail. */
  level: 'ok' | 'note' | 'warning' | 'problem';
  message: string;
  remedy?: string;
}

/** One node's figures. The byte counts are since its agent started. */
export interface NodeFigures {
  usedBytes: number;
  quotaBytes: number;
  entryCount: number;
  transferCount: number;
  originBytes: number;
  /** What came from peers, and so spared the origin. */
  savedBytes: number;
}

export interface ClusterStatus {
  /** A node that did not answer has no figures. */
  nodes: { id: string; address: string; figures?: NodeFigures }[];
  total: NodeFigures;
}

export interface Failure {
  error: { code: ErrorCode; message: string; retryable: boolean };
}
