/** Results go to standard output, and everything else to standard error. */

/** Text from users, origins and peers must not steer a terminal. */
function printable(text: string): string {
  return text.replace(/\p{Cc}/gu, (control) => `\\x${control.charCodeAt(0).toString(16).padStart(2, '0')}`);
}

export function say(message: string): void {
  process.stderr.write(`dcache-p2p: ${printable(message)}\n`);
}

/** Prints the result as JSON, or as the lines that describe it to a person. */
export function print<T>(result: T, asJson: boolean | undefined, describe: (result: T) => string[]): void {
  const lines = asJson ? [JSON.stringify(result)] : describe(result).map(printable);
  process.stdout.write(lines.map((line) => `${line}\n`).join(''));
}

export function table(rows: readonly string[][]): string[] {
  const widths = (rows[0] ?? []).map((_, column) =>
    rows.reduce((most, row) => Math.max(most, row[column]?.length ?? 0), 0),
  );
  return rows.map((row) =>
    row
      .map((cell, column) => cell.padEnd(widths[column] ?? 0))
      .join('  ')
      .trimEnd(),
  );
}
