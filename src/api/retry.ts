/** `--retry`: repeats a fetch after a retryable failure. */
import { sleep } from '../async/waiting.ts';
import { classify, type DcacheError } from './errors.ts';

const FIRST_PAUSE_MS = 500;
const MAX_PAUSE_MS = 30_000;

export interface RetryOptions {
  /** No attempt begins later than this after the first. */
  retryMs?: number;
  signal?: AbortSignal;
}

/** The pauses double, and are partly random, since a job's tasks all fail together. */
export async function retrying<T>(
  { retryMs = 0, signal }: RetryOptions,
  attempt: () => Promise<T>,
  onRetry?: (error: DcacheError) => void,
): Promise<T> {
  const deadlineMs = Date.now() + retryMs;
  for (let pauseMs = FIRST_PAUSE_MS; ; pauseMs = Math.min(MAX_PAUSE_MS, 2 * pauseMs)) {
    try {
      return await attempt();
    } catch (cause) {
      const [error, leftMs] = [classify(cause), deadlineMs - Date.now()];
      if (!error.retryable || leftMs <= 0 || signal?.aborted) throw cause;
      onRetry?.(error);
      await sleep(Math.min(leftMs, (pauseMs * (1 + Math.random())) / 2), signal);
    }
  }
}
