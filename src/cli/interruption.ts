/** Turns a signal into an abort, so that work can clean up before the process dies of that signal. */
import { constants } from 'node:os';
import { hasLauncherEnded, signalsIgnoredBy } from '../client/run/launcher.ts';
import type { ProcessId } from '../os/process-id.ts';

const SIGNALS = ['SIGHUP', 'SIGINT', 'SIGTERM'] as const;
const LAUNCHER_POLL_MS = 100;
/** A container's first process gets only the signals that it handles, and cannot die of one. */
const IS_INIT = process.pid === 1;

/** The caller signals only the `launcher` shell, if there is one, so this process must end when that shell does. */
export async function interruptibly<Options extends { copy?: boolean }, T>(
  options: Options,
  work: (options: Options) => Promise<T>,
  launcher?: ProcessId,
): Promise<T> {
  // Only unfinished copies need cleaning up.
  const interruption = options.copy ? new AbortController() : undefined;
  const interrupt = (name: NodeJS.Signals) => (interruption ? interruption.abort(name) : die(name));
  const ignored = launcher ? signalsIgnoredBy(launcher.pid) : [];
  const handled = SIGNALS.filter((name) => (interruption || IS_INIT) && !ignored.includes(name));
  for (const name of handled) process.once(name, interrupt);
  for (const name of ignored) process.on(name, () => {});
  const poll = launcher && setInterval(() => hasLauncherEnded(launcher) && interrupt('SIGINT'), LAUNCHER_POLL_MS);
  try {
    return await work({ ...options, signal: interruption?.signal });
  } finally {
    clearInterval(poll);
    for (const name of handled) process.off(name, interrupt);
    if (interruption?.signal.aborted) die(interruption.signal.reason);
  }
}

function die(name: NodeJS.Signals): void {
  if (IS_INIT) process.exit(128 + constants.signals[name]);
  process.removeAllListeners(name).kill(process.pid, name);
}
