/** One bucket as one account reaches it: the SDK's client, sent through our own HTTP client, and its errors. */

import { S3Client, type S3ServiceException } from '@aws-sdk/client-s3';
import { buildQueryString, type HttpRequest, HttpResponse } from '@smithy/core/protocols';
import { DcacheError, hasCode } from '../model/errors.ts';
import { refusal, unreachable } from './failures.ts';
import type { HttpClient } from './http-client.ts';
import { deadline, type Patience, TransientError } from './patience.ts';
import type { Account } from './s3-account.ts';

/** Errors of S3 whose status says something else. */
const STATUS_BY_ERROR: Readonly<Record<string, number>> = {
  ExpiredToken: 403,
  InvalidToken: 403,
  InvalidRange: 412,
  RequestTimeout: 408,
};

export class Bucket {
  private readonly client: S3Client;
  readonly endpoint: string | undefined;
  private region: string;
  private via = '';

  constructor(
    readonly name: string,
    { endpoint, region, credentials }: Account,
    private readonly http: HttpClient,
    private readonly patience: Patience,
  ) {
    this.endpoint = endpoint;
    this.region = region;
    this.client = new S3Client({
      endpoint,
      credentials,
      region: async () => this.region,
      followRegionRedirects: true,
      forcePathStyle: endpoint !== undefined,
      ignoreConfiguredEndpointUrls: true,
      responseChecksumValidation: 'WHEN_REQUIRED',
      // "auto" would ask the instance metadata service.
      defaultsMode: 'standard',
      // Retries are the same for every origin, and cover a body that breaks off.
      maxAttempts: 1,
      requestHandler: { handle: this.handle.bind(this) },
    });
  }

  /** For messages: the resource `name`, with any endpoint or proxy on the way to it. */
  locate(name: string): string {
    return `${name}${this.endpoint === undefined ? '' : ` at ${this.endpoint}`}${this.via}`;
  }

  /** The id of the key that signs now. */
  async signer(name: string, signal: AbortSignal): Promise<string> {
    return (await this.call(name, signal, (client) => client.config.credentials())).accessKeyId;
  }

  /** Makes one attempt at a call about the resource `name`. */
  async call<T>(name: string, signal: AbortSignal, send: (client: S3Client) => Promise<T>): Promise<T> {
    // The HTTP client has timeouts of its own, but a source of credentials may not.
    const late = () => new DcacheError('TIMEOUT', `no credentials or answer came in time for ${this.locate(name)}`);
    try {
      return await deadline(send(this.client), 2 * this.patience.stallTimeoutMs, signal, late);
    } catch (error) {
      signal.throwIfAborted();
      throw failureOf(this.locate(name), error);
    }
  }

  private async handle(request: HttpRequest, { abortSignal }: { abortSignal?: AbortSignal } = {}) {
    const query = buildQueryString(request.query);
    const origin = `${request.protocol}//${request.hostname}${request.port ? `:${request.port}` : ''}`;
    this.via = this.http.via(new URL(origin));
    const response = await this.http.raw({
      origin,
      path: query === '' ? request.path : `${request.path}?${query}`,
      method: request.method,
      headers: request.headers,
      body: request.body,
      signal: abortSignal,
    });
    const headers = Object.fromEntries(Object.entries(response.headers).map(([name, value]) => [name, `${value}`]));
    // The SDK forgets a redirect, and would be sent round again for every range.
    this.region = headers['x-amz-bucket-region'] || this.region;
    const body = response.body.on('error', () => {});
    return { response: new HttpResponse({ statusCode: response.statusCode, headers, body }) };
  }
}

/** Keeps only the error's name and status: its message and fields may quote the request's token. */
function failureOf(name: string, error: unknown): DcacheError {
  if (error instanceof DcacheError) return error;
  const { name: kind, $metadata, $response } = error as S3ServiceException;
  const status = $metadata?.httpStatusCode;
  if (status !== undefined && status >= 300) {
    const answer = `HTTP ${status}${/^(?!Unknown|Error$)[a-z]+$/i.test(kind) ? ` ${kind}` : ''}`;
    return refusal(name, STATUS_BY_ERROR[kind] ?? status, answer, $response?.headers['retry-after']);
  }
  if (/ProviderError$/.test(kind) || hasCode(error, 'ENOENT', 'EACCES')) {
    const remedy = 'set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or check AWS_PROFILE';
    return new DcacheError('FORBIDDEN', `no AWS credentials were found for ${name}; ${remedy}`);
  }
  if (status !== undefined) return new TransientError('ORIGIN_DOWN', `the reply for ${name} is not one of S3`);
  return unreachable(name, error);
}
