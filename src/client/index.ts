/** The package's entry point: what the command does, for Node programs. */

export { DcacheError, type ErrorCode } from '../api/errors.ts';
export type { LockFile } from '../api/lock-file.ts';
export type { Fetched, Listing, Progress, ReleaseReply, Status, WarmReply } from '../api/socket-api.ts';
export type { ClientOptions } from './connection/session.ts';
export type { FetchOptions } from './fetch-and-place.ts';
export type { JobResources } from './job-resources.ts';
export { fetch, list, lock, release, status, warm } from './library.ts';
export type { LockOptions } from './queries.ts';
export type { Placed } from './task-directory/placing.ts';
