/** Says which files a node schedules together. */
import { hash } from 'node:crypto';
import type { FetchContext } from './obtain.ts';

/** Tasks on one node that name the same resources are one job. */
export function jobIdOf(uris: readonly string[]): string {
  return hash('sha256', uris.join('\n'));
}

/**
 * The job of a resource's files. A job's files from different servers are kept apart, since each server has its own limits.
 * A URI with a query may be signed, and might expire while it waited for its turn.
 */
export function jobOf({ jobId, resource: { uri } }: Pick<FetchContext, 'jobId' | 'resource'>): string | undefined {
  if (jobId === undefined || uri.includes('?')) return undefined;
  return `${jobId} ${/^[^/]*\/\/[^/]*/.exec(uri)?.[0] ?? ''}`;
}
