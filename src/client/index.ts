/** The package's entry point: what the command does, for Node programs. */
export type { Fetched, Listing, Progress, ReleaseReply, Status, WarmReply } from '../model/api.ts';
export { DcacheError, type ErrorCode } from '../model/errors.ts';
export type { LockFile } from '../model/lock-file.ts';
export type { FetchOptions } from './fetch.ts';
export { fetch, list, lock, release, status, warm } from './library.ts';
export type { Placed } from './placing.ts';
export type { LockOptions } from './queries.ts';
export type { JobResources } from './resources.ts';
export type { ClientOptions } from './session.ts';
