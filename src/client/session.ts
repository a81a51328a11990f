/** A conversation with the agent, within the caller's time limit. */
import type { Progress } from '../model/api.ts';
import { DcacheError } from '../model/errors.ts';
import { type ConnectOptions, connect } from './connect.ts';
import { AgentGone, type CallOptions, type Connection } from './connection.ts';

/** Any request may be put again, so a restart of the agent fails no task. One that kills the agent each time must end. */
const MAX_AGENT_RESTARTS = 3;
/** The longest that a timer can be set to. */
const MAX_TIMEOUT_MS = 2 ** 31 - 1;

export interface ClientOptions extends ConnectOptions, CallOptions {
  timeoutMs?: number;
}

export type Call = <Reply>(path: string, body?: object) => Promise<Reply>;

export async function withAgent<T>(
  options: ClientOptions,
  talk: (call: Call, connection: Connection) => Promise<T>,
): Promise<T> {
  const { timeoutMs } = options;
  let waitingFor = 'the agent';
  const deadline = timeoutMs === undefined ? undefined : new AbortController();
  const expire = () =>
    deadline?.abort(
      new DcacheError('TIMEOUT', `timed out after ${Number(timeoutMs) / 1000} s, waiting for ${waitingFor}`),
    );
  const timer = deadline && setTimeout(expire, Math.min(Number(timeoutMs), MAX_TIMEOUT_MS));
  const signal = deadline
    ? AbortSignal.any([deadline.signal, ...(options.signal ? [options.signal] : [])])
    : options.signal;
  const onProgress = (progress: Progress) => {
    waitingFor = progress.waitingFor ?? waitingFor;
    options.onProgress?.(progress);
  };

  try {
    for (let attempt = 1; ; attempt++) {
      const connection = await connect({ ...options, signal });
      try {
        return await talk((path, body) => connection.call(path, body, { signal, onProgress }), connection);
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
