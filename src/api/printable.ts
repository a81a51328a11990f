/** Escapes text from users, origins and peers, so that it cannot control a terminal or a shell. */

/** Escapes control characters only, so a printed path in any script can still be used. */
export function printable(text: string): string {
  return text.replace(/\p{Cc}/gu, escapeOf);
}

/** Also escapes the characters that are invisible or that reorder text. Use it for a name in an error message. */
export function visible(text: string): string {
  return text.replace(/\p{C}/gu, escapeOf);
}

/** Escapes control characters as `\uXXXX`, which both JSON and systemd read. */
export function unicodeEscaped(line: string): string {
  return line.replace(/\p{Cc}/gu, (control) => `\\u${control.charCodeAt(0).toString(16).padStart(4, '0')}`);
}

export function shellQuoted(word: string): string {
  return `'${word.replaceAll("'", "'\\''")}'`;
}

function escapeOf(character: string): string {
  const hex = (character.codePointAt(0) ?? 0).toString(16);
  return hex.length <= 2 ? `\\x${hex.padStart(2, '0')}` : `\\u{${hex}}`;
}
