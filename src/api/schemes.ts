/** The URI schemes of origins, and all that the program knows of them without loading an origin's code. */

export interface Scheme {
  /** The NAME in src/origin/NAME/NAME-origin.ts, which exports `createOrigin`. */
  readonly origin: string;
  /** Whether NAME-settings.ts, in the same folder, exports `examine` for `doctor`. */
  readonly hasSettings?: boolean;
  /** What follows "://". A form that begins with a slash needs no host. */
  readonly form: 'HOST/PATH' | 'BUCKET/KEY' | '/PATH';
  /** The scheme that names the same resources. */
  readonly aliasOf?: string;
  /** Whether "." and ".." in the path are resolved before it is read. */
  readonly resolvesDots?: boolean;
  /** Whether a query says who is asking, so that a shared agent must refuse it. */
  readonly queryAuthenticates?: boolean;
  /** A query parameter that is no secret, so that a lock file may hold it. */
  readonly publicParameter?: string;
}

const HTTP: Scheme = { origin: 'http', form: 'HOST/PATH', resolvesDots: true };
const S3: Scheme = { origin: 's3', hasSettings: true, form: 'BUCKET/KEY', aliasOf: 's3', publicParameter: 'versionId' };
const HDFS: Scheme = { origin: 'hdfs', hasSettings: true, form: 'HOST/PATH', queryAuthenticates: true };

export const SCHEMES: Readonly<Record<string, Scheme>> = {
  http: HTTP,
  https: HTTP,
  s3: S3,
  s3a: S3,
  s3n: S3,
  hdfs: { ...HDFS, form: '/PATH' },
  webhdfs: HDFS,
  swebhdfs: HDFS,
  file: { origin: 'file', form: '/PATH', resolvesDots: true },
};

export function schemeOf(uri: string): Scheme | undefined {
  const name = /^\s*([^:]*):/.exec(uri)?.[1]?.toLowerCase() ?? '';
  return Object.hasOwn(SCHEMES, name) ? SCHEMES[name] : undefined;
}
