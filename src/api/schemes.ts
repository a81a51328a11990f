/** The URI schemes of origins, and all that the program knows of them without loading an origin's code. */

export interface Scheme {
  /** The NAME in src/origin/NAME/NAME-origin.ts, which exports `createOrigin`. */
  readonly origin: string;
  /** The variables that callers pass on, and their groups for `overlay`. NAME-settings.ts must then export `examine`. */
  readonly variables?: { readonly prefix: string; readonly groups: readonly RegExp[] };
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

const AWS = {
  prefix: 'AWS_',
  groups: [
    /^AWS_(ACCESS_KEY_ID|SECRET_ACCESS_KEY|SESSION_TOKEN|PROFILE|SHARED_CREDENTIALS_FILE|CONFIG_FILE|WEB_IDENTITY_TOKEN_FILE|ROLE_\w+|CONTAINER_\w+)$/,
    /^AWS_ENDPOINT_URL(_S3|_STS)?$/,
    /^AWS_(DEFAULT_)?REGION$/,
  ],
};
const HADOOP = {
  prefix: 'HADOOP_',
  groups: [/^HADOOP_(USER_NAME|TOKEN|TOKEN_FILE_LOCATION)$/, /^HADOOP_(CONF_DIR|HOME)$/],
};

const HTTP: Scheme = { origin: 'http', form: 'HOST/PATH', resolvesDots: true };
const S3: Scheme = { origin: 's3', variables: AWS, form: 'BUCKET/KEY', aliasOf: 's3', publicParameter: 'versionId' };
const HDFS: Scheme = { origin: 'hdfs', variables: HADOOP, form: 'HOST/PATH', queryAuthenticates: true };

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
