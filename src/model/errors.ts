/** The stable error codes, and the exit status that each one gives. */

const EXIT_STATUS = {
  USAGE: 64,
  DIGEST_MISMATCH: 65,
  CHANGED_SINCE_LOCKED: 65,
  BAD_ARCHIVE: 65,
  DAMAGED: 65,
  /** The origin no longer has the version that was being read. */
  CHANGED: 75,
  NOT_FOUND: 66,
  NO_AGENT: 69,
  BUG: 70,
  NO_ROOM: 73,
  NAME_TAKEN: 73,
  DISK: 74,
  TIMEOUT: 75,
  ORIGIN_DOWN: 75,
  PEER_FAILED: 75,
  FORBIDDEN: 77,
  CONFIG: 78,
  CACHE_TAKEN: 78,
} as const;

export type ErrorCode = keyof typeof EXIT_STATUS;

export const ERROR_CODES = Object.keys(EXIT_STATUS) as ErrorCode[];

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
    return EXIT_STATUS[this.code];
  }

  get retryable(): boolean {
    return this.exitStatus === 75 || this.code === 'NO_AGENT';
  }

  toJSON(): { code: ErrorCode; message: string; retryable: boolean } {
    return { code: this.code, message: this.message, retryable: this.retryable };
  }
}

export function hasCode(error: unknown, ...codes: string[]): boolean {
  return error instanceof Error && codes.includes((error as NodeJS.ErrnoException).code ?? '');
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** Gives any thrown value a code. `doing` says what was being done, as in "cannot write /x". */
export function classify(error: unknown, doing?: string): DcacheError {
  // By name, since the client's bundle and the agent's each have a copy of the class.
  if (error instanceof Error && error.name === 'DcacheError') return error as DcacheError;
  const message = doing === undefined ? messageOf(error) : `${doing}: ${messageOf(error)}`;
  return new DcacheError(codeFor(error), message, { cause: error });
}

function codeFor(error: unknown): ErrorCode {
  if (hasCode(error, 'ENOSPC', 'EDQUOT', 'EFBIG')) return 'NO_ROOM';
  if (hasCode(error, 'EACCES', 'EPERM')) return 'FORBIDDEN';
  return error instanceof Error && 'syscall' in error ? 'DISK' : 'BUG';
}
