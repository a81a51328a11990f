/** Results go to standard output, and everything else to standard error. */
import { classify, hasCode } from '../api/errors.ts';
import { printable, unicodeEscaped } from '../api/printable.ts';

export function say(message: string): void {
  writeStderr(`dcache-p2p: ${printable(message)}\n`);
}

/** A closed standard error does not fail the command. */
export function writeStderr(text: string): void {
  if (process.stderr.listenerCount('error') === 0) process.stderr.on('error', () => {});
  process.stderr.write(text);
}

export function print<T>(result: T, asJson: boolean | undefined, describe: (result: T) => string[]): void {
  if (asJson) printJson(result);
  else printLines(describe(result).map(printable));
}

export function printJson(value: unknown, indent?: number): void {
  printLines(JSON.stringify(value, null, indent).split('\n').map(unicodeEscaped));
}

export function printLines(lines: readonly string[]): void {
  if (lines.length === 0) return;
  process.stdout.once('error', (cause) => {
    if (hasCode(cause, 'EPIPE')) return; // A reader such as `head` may stop early.
    const error = classify(cause, 'cannot write the output');
    say(error.message);
    process.exitCode ||= error.exitStatus;
  });
  process.stdout.write(`${lines.join('\n')}\n`);
}

export function table(rows: readonly string[][]): string[] {
  const widthOf = (column: number) => rows.reduce((most, row) => Math.max(most, row[column]?.length ?? 0), 0);
  const widths = (rows[0] ?? []).map((_, column) => widthOf(column));
  const padded = (cell: string, column: number) => cell.padEnd(widths[column] ?? 0);
  return rows.map((row) => row.map(padded).join('  ').trimEnd());
}
