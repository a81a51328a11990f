/** Turns HTTP statuses and network failures into errors. `name` is always a redacted URI. */

import { DcacheError } from '../../api/errors.ts';
import { changed } from '../failures.ts';
import { TransientError } from '../retry-policy.ts';

/** A proxy refused to forward a request, or to open a tunnel. */
export class ProxyRefusal extends Error {
  override readonly name = 'ProxyRefusal';

  constructor(readonly status: number) {
    super(`HTTP ${status} from the proxy`);
  }
}

/** A server or a proxy has broken off the exchange. The message holds no URL. */
export class ProtocolError extends Error {
  override readonly name = 'ProtocolError';
}

export class Timeout extends Error {
  readonly code: string;

  constructor(awaited: 'CONNECT' | 'HEADERS' | 'BODY') {
    super('the wait ran out');
    this.code = `${awaited}_TIMEOUT`;
  }
}

/** `answer` quotes the origin, as in "HTTP 404 NoSuchKey". */
export function statusError(name: string, status: number, answer: string, retryAfter?: string): DcacheError {
  if (status === 404 || status === 410) return new DcacheError('NOT_FOUND', `${name} was not found (${answer})`);
  if (status === 412) return changed(name);
  if ([401, 403, 407, 451].includes(status)) return new DcacheError('FORBIDDEN', `${name} may not be read (${answer})`);
  if (status === 408 || status === 429 || status >= 500) {
    const wait = retryAfterMs(retryAfter);
    const advice = wait > 0 ? `, and asks for a wait of ${Math.ceil(wait / 1000)} s` : '';
    return new TransientError('ORIGIN_DOWN', `the origin of ${name} is failing or busy (${answer})${advice}`, wait);
  }
  return new DcacheError('USAGE', `the origin refused the request for ${name} (${answer})`);
}

function retryAfterMs(header = ''): number {
  const ms = /^\d+$/.test(header) ? Number(header) * 1000 : Date.parse(header) - Date.now();
  return Math.max(ms || 0, 0);
}

/** Uses only the error's code, since a library's message may quote a signed URL. */
export function networkError(name: string, error: unknown): DcacheError {
  if (error instanceof DcacheError) return error;
  // An error from another thread keeps its name, and not its class.
  const { name: kind, message } = error as Error;
  if (kind === 'ProxyRefusal') return statusError(name, (error as ProxyRefusal).status, message);
  if (kind === 'ProtocolError') return new TransientError('ORIGIN_DOWN', `cannot read ${name}: ${message}`);
  const { code = kind } = error as NodeJS.ErrnoException;
  const otherwise = code.startsWith('HPE_') ? 'the reply is not valid HTTP' : 'the connection failed';
  const problem = `cannot read ${name}: ${NETWORK_PROBLEMS[code] ?? otherwise} (${code})`;
  if (/CERT|UNABLE_TO_VERIFY/.test(code)) {
    const fault = CERTIFICATE_FAULTS[code] ?? 'is not trusted; for a private CA, name its file in SSL_CERT_FILE';
    return new DcacheError('FORBIDDEN', `the TLS certificate for ${name} ${fault} (${code})`);
  }
  if (code in CONFIG_ERRORS) return new DcacheError('CONFIG', `cannot read ${name}: ${CONFIG_ERRORS[code]} (${code})`);
  // The resolver and the kernel have already tried these several times.
  if (/^(ENOTFOUND|EAI_|EHOSTUNREACH|CONNECT_TIMEOUT)/.test(code)) return new DcacheError('ORIGIN_DOWN', problem);
  return new TransientError(/TIME(D_?)?OUT/i.test(code) ? 'TIMEOUT' : 'ORIGIN_DOWN', problem);
}

export async function* checkedBody(name: string, body: AsyncIterable<Uint8Array>, signal: AbortSignal) {
  try {
    yield* body;
  } catch (error) {
    signal.throwIfAborted();
    throw networkError(name, error);
  }
}

const NETWORK_PROBLEMS: Readonly<Record<string, string>> = {
  ECONNREFUSED: 'the connection was refused',
  ENOTFOUND: 'the host is unknown',
  EAI_AGAIN: 'the host could not be looked up',
  CONNECT_TIMEOUT: 'the host does not answer',
  HEADERS_TIMEOUT: 'the origin did not answer in time',
  BODY_TIMEOUT: 'the origin stopped sending',
  ECONNRESET: 'the connection was closed early',
};

const CERTIFICATE_FAULTS: Readonly<Record<string, string>> = {
  ERR_TLS_CERT_ALTNAME_INVALID: 'is for another host name',
  CERT_HAS_EXPIRED: 'has expired',
  CERT_NOT_YET_VALID: "is not valid yet by this node's clock",
};

const NOT_TLS = 'the server does not speak TLS on that port; check the scheme and the port';
/** Failures that a retry cannot fix. */
const CONFIG_ERRORS: Readonly<Record<string, string>> = {
  ERR_SSL_WRONG_VERSION_NUMBER: NOT_TLS,
  ERR_SSL_PACKET_LENGTH_TOO_LONG: NOT_TLS,
  ERR_INVALID_CHAR: 'a credential or setting holds a character that HTTP cannot carry',
};
