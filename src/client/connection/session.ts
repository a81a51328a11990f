/** Runs a series of calls to the agent within the caller's time limit, and repeats it if the agent restarts. */

import { readlinkSync, statSync } from 'node:fs';
import { DcacheError } from '../../api/errors.ts';
import { provesNoLink } from '../../api/removed-link.ts';
import { type RetryOptions, retrying } from '../../api/retry.ts';
import type { HiddenLink, Progress } from '../../api/socket-api.ts';
import { fileIdAt } from '../../os/file-id.ts';
import { ignoreErrors } from '../../os/ignore-errors.ts';
import { type ConnectOptions, connect } from './connect.ts';
import { AgentGone, type CallOptions, type Connection } from './connection.ts';

/** Requests are idempotent, so a restart fails no task. The limit ends a request that crashes the agent each time. */
const MAX_AGENT_RESTARTS = 3;
/** The longest that a timer can be set to. */
const MAX_TIMEOUT_MS = 2 ** 31 - 1;

export interface ClientOptions extends ConnectOptions, CallOptions {
  timeoutMs?: number;
}

export type Call = <Reply>(path: string, body?: object) => Promise<Reply>;

export interface Session {
  readonly call: Call;
  readonly connection: Connection;
  /** Aborts with the caller's signal, or at the time limit. */
  readonly signal: AbortSignal | undefined;
}

type Work<T> = (session: Session) => Promise<T>;

/** The time limit is for each attempt. */
export function withAgent<T>(options: ClientOptions & RetryOptions, work: Work<T>): Promise<T> {
  const notify = ({ message }: DcacheError) => options.onNotice?.(`${message}; trying again`);
  return retrying(options, () => runSession(options, work), notify);
}

async function runSession<T>(options: ClientOptions, work: Work<T>): Promise<T> {
  const { timeoutMs } = options;
  let { signal } = options;
  let waitingFor = 'the agent';
  let timer: NodeJS.Timeout | undefined;
  if (timeoutMs) {
    const deadline = new AbortController();
    const late = () => new DcacheError('TIMEOUT', `timed out after ${timeoutMs / 1000} s, waiting for ${waitingFor}`);
    timer = setTimeout(() => deadline.abort(late()), Math.min(timeoutMs, MAX_TIMEOUT_MS));
    signal = signal ? AbortSignal.any([signal, deadline.signal]) : deadline.signal;
  }
  const onProgress = (progress: Progress) => {
    waitingFor = progress.waitingFor ?? waitingFor;
    options.onProgress?.(progress);
  };

  try {
    for (let attempt = 1; ; attempt++) {
      waitingFor = 'the agent';
      const connection = await connect({ ...options, signal });
      try {
        const call: Call = <Reply>(path: string, body?: object) => {
          waitingFor = 'the agent';
          return connection.call<Reply>(path, body, { signal, onProgress }).finally(() => {
            waitingFor = 'its links or copies to be made';
          });
        };
        await reportRemovedLinks(call, connection.path);
        return await work({ call, connection, signal });
      } catch (error) {
        if (!(error instanceof AgentGone) || attempt === MAX_AGENT_RESTARTS) throw error;
      } finally {
        connection.close();
      }
    }
  } finally {
    clearTimeout(timer);
  }
}

/**
 * A shared agent cannot see into a user's private directories, so that user's clients tell it which links are gone.
 * This precedes the client's own request, which may need the room that it frees.
 */
async function reportRemovedLinks(call: Call, socketPath: string): Promise<void> {
  const uid = process.geteuid?.();
  if (statSync(socketPath, { throwIfNoEntry: false })?.uid === uid) return;
  const { links } = await call<{ links: HiddenLink[] }>('/v1/hidden-links', { uid });
  // A client that sees another directory at that path, as in a container, cannot tell.
  const gone = links.filter((link) => ignoreErrors(() => fileIdAt(link.gate)) === link.gateId && isGone(link));
  if (gone.length > 0) await call('/v1/gone-links', { links: gone });
}

function isGone({ path, target }: HiddenLink): boolean {
  try {
    return readlinkSync(path) !== target;
  } catch (error) {
    return provesNoLink(error);
  }
}
