/** The agent's log: JSON lines on standard error. Those that come close together share a write. */
import { destination, type Logger, pino, stdTimeFunctions } from 'pino';
import { systemClock } from '../../async/clock.ts';

/** Each write wakes whatever reads the log, which slows a job of many small files by a few percent. */
const GATHER_MS = 50;

export function openLog(): Logger {
  // A log that cannot be written, as on a full disk, must not take the agent with it.
  const stderr = destination({ fd: 2, sync: true }).on('error', () => {});
  const lines: string[] = [];
  let writtenAtMs = -Infinity;
  const flush = () => {
    writtenAtMs = performance.now();
    if (lines.length > 0) stderr.write(lines.splice(0).join(''));
  };
  process.once('exit', flush);
  return pino(
    { timestamp: stdTimeFunctions.isoTime, formatters: { level: (level) => ({ level }) }, base: undefined },
    {
      write: (line) => lines.push(line) === 1 && systemClock.after(writtenAtMs + GATHER_MS - performance.now(), flush),
    },
  );
}
