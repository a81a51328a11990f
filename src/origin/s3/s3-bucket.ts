/** Sends the SDK's requests for one bucket and account through our HTTP client, and translates its errors. */

import { S3Client, type S3ClientConfig, type S3ServiceException } from '@aws-sdk/client-s3';
import { type HttpRequest, HttpResponse } from '@smithy/core/protocols';
import { DcacheError, hasCode } from '../../api/errors.ts';
import { deadline } from '../../async/waiting.ts';
import { changed } from '../failures.ts';
import type { HttpClient } from '../network/http-client.ts';
import { networkError, statusError } from '../network/http-failures.ts';
import type { ThreadRequests } from '../network/thread-request.ts';
import type { RemoteFiles } from '../ranges/remote-files.ts';
import { TransientError } from '../retry-policy.ts';
import { type Account, isRegion } from './s3-account.ts';

/** Errors of S3 and STS whose HTTP status is misleading, with the status that they amount to. */
const STATUS_BY_ERROR: Readonly<Record<string, number>> = {
  ExpiredToken: 403,
  InvalidToken: 403,
  RequestTimeout: 408,
  Throttling: 503,
  ThrottlingException: 503,
  'KMS.ThrottlingException': 503,
  IDPCommunicationErrorException: 503,
};

/** The SDK has no switch for unsigned requests, and wants credentials even for a signer that does nothing. */
const UNSIGNED: S3ClientConfig = {
  credentials: { accessKeyId: '', secretAccessKey: '' },
  signer: { sign: async (request) => request },
};
const NO_CREDENTIALS =
  'no AWS credentials were found, so set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE';

export class Bucket {
  private readonly client: S3Client;
  private region: string;
  private via = '';

  constructor(
    readonly name: string,
    readonly account: Account,
    private readonly http: HttpClient,
    readonly remote: RemoteFiles,
  ) {
    const { endpoint, stsEndpoint, forcePathStyle, region, credentials } = account;
    this.region = region;
    const common = {
      ignoreConfiguredEndpointUrls: true,
      // "auto" would ask the instance metadata service.
      defaultsMode: 'standard' as const,
      // Retries are the same for every origin, and cover a body that breaks off.
      maxAttempts: 1,
      requestHandler: { handle: this.handle.bind(this) },
    };
    this.client = new S3Client({
      ...common,
      ...(credentials ? { credentials: credentials.provider({ ...common, region, endpoint: stsEndpoint }) } : UNSIGNED),
      endpoint,
      forcePathStyle,
      region: async () => this.region,
      responseChecksumValidation: 'WHEN_REQUIRED',
    });
  }

  /** For messages: the resource `name`, with any endpoint or proxy on the way to it. */
  locate(name: string): string {
    const { endpoint } = this.account;
    return `${name}${endpoint ? ` at ${endpoint}` : ''}${this.via}`;
  }

  /** The id of the key that signs now, which is empty if requests are unsigned. */
  async signer(name: string, signal: AbortSignal): Promise<string> {
    try {
      return (await this.inTime(this.client.config.credentials(), name, signal)).accessKeyId;
    } catch (error) {
      signal.throwIfAborted();
      throw credentialFailureOf(`the AWS credentials for ${name} from ${this.account.credentials?.name}`, error);
    }
  }

  /** Makes one attempt at a call about the resource `name`, and a second if the first was for the wrong region. */
  async call<T>(name: string, signal: AbortSignal, send: (client: S3Client) => Promise<T>): Promise<T> {
    // Credentials are loaded first, so that their failure is not taken for S3's answer.
    await this.signer(name, signal);
    const { region } = this;
    const attempt = () => this.inTime(send(this.client), name, signal);
    try {
      // The SDK's own followRegionRedirects forgets the region after each call, and does not follow most 400s.
      return await attempt().catch((error) => {
        const named = regionIn(error) ?? region;
        if (named === region) throw error;
        this.region = named;
        return attempt();
      });
    } catch (error) {
      signal.throwIfAborted();
      const failure = failureOf(this.locate(name), error);
      throw this.account.credentials ? failure : unsignedFailureOf(failure, error);
    }
  }

  /** The HTTP client has timeouts of its own, but a source of credentials may not. */
  private inTime<T>(work: Promise<T>, name: string, signal: AbortSignal): Promise<T> {
    const late = () => new DcacheError('TIMEOUT', `no credentials or answer came in time for ${this.locate(name)}`);
    return deadline(work, 2 * this.remote.retryPolicy.stallTimeoutMs, late, signal);
  }

  private async handle(
    request: HttpRequest,
    { abortSignal = new AbortController().signal, via }: { abortSignal?: AbortSignal; via?: ThreadRequests } = {},
  ) {
    const server = new URL(`${request.protocol}//${request.hostname}${request.port ? `:${request.port}` : ''}`);
    this.via = this.http.via(server);
    const body = await this.http.raw(server, { ...request, path: pathOf(request), signal: abortSignal, via });
    const headers = Object.fromEntries(Object.entries(body.headers).map(([name, value]) => [name, `${value}`]));
    return { response: new HttpResponse({ statusCode: body.statusCode as number, headers, body }) };
  }
}

/** A signature covers the query as RFC 3986 encodes it, which differs from a form's encoding in three characters. */
function pathOf({ path, query }: HttpRequest): string {
  const form = new URLSearchParams(query as Record<string, string>);
  form.sort();
  return path + (form.size > 0 ? `?${form}` : '').replaceAll('+', '%20').replaceAll('*', '%2A').replaceAll('%7E', '~');
}

/** The bucket's region, if a refusal names it in a header or in its body. */
function regionIn({ $response, Region }: S3ServiceException & { Region?: string }): string | undefined {
  return [$response?.headers['x-amz-bucket-region'], Region].find((region) => region && isRegion(region));
}

/** Keeps only the error's name and status: its message and fields may quote the request's token. */
function answerIn(error: unknown): { status: number; summary: string; retryAfter?: string } | undefined {
  const { name: kind, $metadata, $response } = error as S3ServiceException;
  const status = $metadata?.httpStatusCode ?? 0;
  if (status < 300) return undefined;
  return {
    // KMS answers 400 for a key that is disabled or gone.
    status: STATUS_BY_ERROR[kind] ?? (status === 400 && kind.startsWith('KMS.') ? 403 : status),
    summary: `HTTP ${status}${/^(?!Unknown|Error$)[a-z.]+$/i.test(kind) ? ` ${kind}` : ''}`,
    retryAfter: $response?.headers['retry-after'],
  };
}

function failureOf(name: string, error: unknown): DcacheError {
  if (error instanceof DcacheError) return error;
  const answer = answerIn(error);
  if (answer?.status === 416) return changed(name);
  if (answer) return statusError(name, answer.status, answer.summary, answer.retryAfter);
  if ((error as S3ServiceException).$metadata?.httpStatusCode === undefined) return networkError(name, error);
  return new TransientError('ORIGIN_DOWN', `the reply for ${name} is not one of S3`);
}

function unsignedFailureOf(failure: DcacheError, error: unknown): DcacheError {
  if (!answerIn(error) || !hasCode(failure, 'FORBIDDEN', 'NOT_FOUND', 'USAGE')) return failure;
  // These are the answers for an object that KMS encrypts.
  const needsSignature = ['InvalidArgument', 'InvalidRequest'].includes((error as Error).name);
  return new DcacheError(needsSignature ? 'FORBIDDEN' : failure.code, `${failure.message}; ${NO_CREDENTIALS}`);
}

function credentialFailureOf(name: string, error: unknown): DcacheError {
  if (/ProviderError$/.test((error as Error).name)) {
    return new DcacheError('FORBIDDEN', `${name} could not be loaded; that source is incomplete, expired or failing`);
  }
  if (hasCode(error, 'ENOENT', 'EACCES', 'EISDIR', 'ENOTDIR')) {
    return new DcacheError('FORBIDDEN', `${name} could not be loaded; a token file cannot be read`);
  }
  const answer = answerIn(error);
  const failure = failureOf(name, error);
  if (answer === undefined || failure instanceof TransientError) return failure;
  return new DcacheError('FORBIDDEN', `${name} were refused (${answer.summary})`);
}
