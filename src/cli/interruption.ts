/** Turns a signal into an abort, so that work can clean up before the process dies of that signal. */
import { constants } from 'node:os';

const SIGNALS = ['SIGHUP', 'SIGINT', 'SIGTERM'] as const;
const LAUNCHER_POLL_MS = 100;
/** A container's first process gets only the signals that it handles, and cannot die of one. */
const IS_INIT = process.pid === 1;

/** The shell that started this process. The caller signals only that shell, so this process must end when it does. */
export interface Launcher {
  readonly ignoredSignals: readonly NodeJS.Signals[];
  hasEnded(): boolean;
}

export async function interruptibly<T>(
  needsCleanUp: boolean | undefined,
  work: (signal?: AbortSignal) => Promise<T>,
  launcher?: Launcher,
): Promise<T> {
  const interruption = needsCleanUp ? new AbortController() : undefined;
  const interrupt = (name: NodeJS.Signals) => (interruption ? interruption.abort(name) : die(name));
  const handled = SIGNALS.filter((name) => (needsCleanUp || IS_INIT) && !launcher?.ignoredSignals.includes(name));
  for (const name of handled) process.once(name, interrupt);
  for (const name of launcher?.ignoredSignals ?? []) process.on(name, () => {});
  const poll = launcher && setInterval(() => launcher.hasEnded() && interrupt('SIGINT'), LAUNCHER_POLL_MS);
  try {
    return await work(interruption?.signal);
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
