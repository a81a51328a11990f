/** The stable error codes, and the exit status that each one gives. */

/** Each code's exit status, and the text to show where an error's own message cannot be passed on. */
const CODES = {
  USAGE: [64, 'the request was refused as malformed'],
  DIGEST_MISMATCH: [65, 'the bytes do not have the demanded digest'],
  CHANGED_SINCE_LOCKED: [65, 'it has changed since it was locked'],
  BAD_ARCHIVE: [65, 'the archive is damaged or unsafe'],
  DAMAGED: [65, 'the cached copy is damaged'],
  CHANGED: [75, 'it changed while it was being read'],
  NOT_FOUND: [66, 'it was not found'],
  NO_AGENT: [69, 'the agent is stopping'],
  BUG: [70, 'the agent has a bug, which its log shows'],
  NO_ROOM: [73, 'the cache has no room for it'],
  NAME_TAKEN: [73, 'the name is taken'],
  DISK: [74, 'a disk has failed'],
  TIMEOUT: [75, 'no answer came in time'],
  ORIGIN_DOWN: [75, 'the origin is failing, busy or out of reach'],
  PEER_FAILED: [75, 'a peer has died or is out of reach'],
  FORBIDDEN: [77, 'it is not permitted'],
  CONFIG: [78, "the node's settings are wrong"],
  CACHE_TAKEN: [78, 'another agent is using the cache'],
} as const;

export type ErrorCode = keyof typeof CODES;

export const ERROR_CODES = Object.keys(CODES) as ErrorCode[];

export function describeCode(code: ErrorCode): string {
  return CODES[code][1];
}

export function exitStatusOf(code: ErrorCode): number {
  return CODES[code][0];
}

/** A failure with a stable code. Its message names the resource and, where there is one, the remedy. */
export class DcacheError extends Error {
  override readonly name = 'DcacheError';

  constructor(
    readonly code: ErrorCode,
    message: string,
    options?: ErrorOptions,
  ) {
    super(message, options);
  }

  get exitStatus(): number {
    return exitStatusOf(this.code);
  }

  get retryable(): boolean {
    return this.exitStatus === 75 || this.code === 'NO_AGENT';
  }

  toJSON(): { code: ErrorCode; message: string; retryable: boolean } {
    return { code: this.code, message: this.message, retryable: this.retryable };
  }
}

/** The inverse of `toJSON`. */
export function errorFrom({ code, message }: { code: ErrorCode; message: string }): DcacheError {
  return new DcacheError(code, message);
}

export function hasCode(error: unknown, ...codes: string[]): boolean {
  return error instanceof Error && codes.includes((error as NodeJS.ErrnoException).code ?? '');
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** Gives any thrown value a code. `doing` says what was being done, as in "cannot write /x". */
export function classify(error: unknown, doing?: string): DcacheError {
  // The test is by name, since the client's bundle and the agent's each have a copy of the class.
  if (error instanceof Error && error.name === 'DcacheError') return error as DcacheError;
  const message = doing === undefined ? messageOf(error) : `${doing}: ${messageOf(error)}`;
  return new DcacheError(codeFor(error), message, { cause: error });
}

function codeFor(error: unknown): ErrorCode {
  if (hasCode(error, 'ENOSPC', 'EDQUOT', 'EFBIG')) return 'NO_ROOM';
  if (hasCode(error, 'EACCES', 'EPERM')) return 'FORBIDDEN';
  return error instanceof Error && 'syscall' in error ? 'DISK' : 'BUG';
}
