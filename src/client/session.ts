/** A conversation with the agent, within the caller's time limit. */
import type { Progress } from '../model/api.ts';
import { DcacheError } from '../model/errors.ts';
import { type ConnectOptions, connect } from './connect.ts';
import type { CallOptions, Connection } from './connection.ts';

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

  let connection: Connection | undefined;
  try {
    const open = await connect({ ...options, signal });
    connection = open;
    return await talk((path, body) => open.call(path, body, { signal, onProgress }), open);
  } finally {
    clearTimeout(timer);
    connection?.close();
  }
}
