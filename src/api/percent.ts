/** Percent-encoding in paths. */

/** A "%" that begins no escape stands for itself. */
export function percentDecode(text: string): string {
  return text.replace(/(%[0-9a-f]{2})+/gi, (escapes) => Buffer.from(escapes.replaceAll('%', ''), 'hex').toString());
}

export function encodePath(path: string): string {
  return path.split('/').map(encodeURIComponent).join('/');
}
