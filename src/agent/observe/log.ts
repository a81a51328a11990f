/** The agent's log: JSON lines on standard error. Those of one turn of the event loop share a write. */
import { destination, type Logger, pino, stdTimeFunctions } from 'pino';

export function openLog(): Logger {
  // A log that cannot be written, as on a full disk, must not take the agent with it.
  const stderr = destination({ fd: 2, sync: true }).on('error', () => {});
  const lines: string[] = [];
  const flush = () => lines.length > 0 && stderr.write(lines.splice(0).join(''));
  process.once('exit', flush);
  return pino(
    { timestamp: stdTimeFunctions.isoTime, formatters: { level: (level) => ({ level }) }, base: undefined },
    { write: (line) => lines.push(line) === 1 && setImmediate(flush) },
  );
}
