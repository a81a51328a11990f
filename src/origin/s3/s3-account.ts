/** Works out the endpoints, region and credentials from given settings, where the SDK would look in process.env. */

import type { S3ClientConfig } from '@aws-sdk/client-s3';
import { fromHttp } from '@aws-sdk/credential-provider-http';
import { fromIni } from '@aws-sdk/credential-provider-ini';
import { fromTokenFile, fromWebToken } from '@aws-sdk/credential-provider-web-identity';
import { fromInstanceMetadata } from '@smithy/credential-provider-imds';
import { DcacheError } from '../../api/errors.ts';
import { redact } from '../../api/redact.ts';
import type { Settings } from '../../api/settings.ts';
import type { Mounts } from '../mounts.ts';
import { TransientError } from '../retry-policy.ts';
import { Profile } from './s3-profile.ts';
import { sourceVariable } from './s3-settings.ts';

/** How to reach STS, the service that gives the credentials of a role. */
type StsConfig = NonNullable<Parameters<typeof fromWebToken>[0]['clientConfig']>;

interface CredentialSource {
  readonly name: string;
  provider(sts: StsConfig): S3ClientConfig['credentials'];
}

export type Account = Readonly<Awaited<ReturnType<typeof accountFor>>>;

/** The endpoints are undefined for AWS itself. The credentials are undefined if requests must go unsigned. */
export async function accountFor(settings: Settings, mounts: Mounts, signal: AbortSignal) {
  const garbled = Object.keys(settings).find((name) => name.startsWith('AWS_') && /\p{Cc}/u.test(settings[name] ?? ''));
  if (garbled) throw new DcacheError('CONFIG', `${garbled} holds a line break or another control character`);
  const profile = await Profile.load(settings, mounts, signal);
  const endpoint = endpointOf('S3', settings, profile);
  // Any region will do to start with, since S3 names the bucket's own.
  const region = settings.AWS_REGION ?? settings.AWS_DEFAULT_REGION ?? profile.values.region ?? 'us-east-1';
  if (!isRegion(region)) {
    throw new DcacheError('CONFIG', `${JSON.stringify(region)} is not an S3 region; check AWS_REGION or the profile`);
  }
  const stsEndpoint = endpointOf('STS', settings, profile);
  const forcePathStyle = usesPathStyle(profile, endpoint);
  const credentials = configuredSource(settings, profile) ?? (await instanceSource(settings));
  if (credentials === undefined) await profile.checkFiles(settings, mounts, signal);
  return { endpoint, stsEndpoint, forcePathStyle, region, credentials };
}

export function isRegion(text: string): boolean {
  return /^[a-z\d]+(-+[a-z\d]+)*$/i.test(text);
}

function endpointOf(service: 'S3' | 'STS', settings: Settings, profile: Profile): string | undefined {
  const endpoint =
    settings[`AWS_ENDPOINT_URL_${service}`] ??
    settings.AWS_ENDPOINT_URL ??
    profile.services[`${service.toLowerCase()}.endpoint_url`] ??
    profile.values.endpoint_url;
  if (endpoint === undefined) return undefined;
  if (/^https?:\/\//i.test(endpoint) && URL.canParse(endpoint)) return redact(new URL(endpoint).href);
  throw new DcacheError('CONFIG', `the ${service} endpoint ${redact(endpoint)} is not an http:// or https:// URL`);
}

function usesPathStyle({ values, services }: Profile, endpoint: string | undefined): boolean {
  const written = services['s3.addressing_style'] ?? values['s3.addressing_style'] ?? 'auto';
  const style = written.toLowerCase();
  if (style === 'auto') return endpoint !== undefined;
  if (style === 'path' || style === 'virtual') return style === 'path';
  const problem = `the profile's addressing_style is ${JSON.stringify(written)}`;
  throw new DcacheError('CONFIG', `${problem}; use path, virtual or auto`);
}

/** The one source that the settings or the profile name. If it fails no other is tried, which could be someone else's. */
function configuredSource(settings: Settings, profile: Profile): CredentialSource | undefined {
  const { hasCredentials } = profile;
  const name = sourceVariable(hasCredentials ? settings : { ...settings, AWS_PROFILE: undefined });
  switch (name) {
    case 'AWS_ACCESS_KEY_ID':
      return keySource(name, settings.AWS_ACCESS_KEY_ID, settings.AWS_SECRET_ACCESS_KEY, settings.AWS_SESSION_TOKEN);
    case 'AWS_WEB_IDENTITY_TOKEN_FILE': {
      const { AWS_ROLE_ARN: roleArn, AWS_ROLE_SESSION_NAME: roleSessionName = 'dcache-p2p' } = settings;
      const role = { webIdentityTokenFile: settings[name], roleArn, roleSessionName };
      return { name, provider: (clientConfig) => fromTokenFile({ ...role, clientConfig }) };
    }
    case 'AWS_CONTAINER_CREDENTIALS_RELATIVE_URI':
    case 'AWS_CONTAINER_CREDENTIALS_FULL_URI':
      return { name, provider: () => containerProvider(settings) };
    default:
      return hasCredentials ? profileSource(profile) : undefined;
  }
}

async function instanceSource(settings: Settings): Promise<CredentialSource | undefined> {
  const isDisabled = [settings, process.env].some((env) => (env.AWS_EC2_METADATA_DISABLED || 'false') !== 'false');
  if (isDisabled || settings.AWS_PROFILE || settings.AWS_SHARED_CREDENTIALS_FILE) return undefined;
  const name = 'the instance metadata service';
  const provider = fromInstanceMetadata();
  try {
    await provider();
    return { name, provider: () => provider };
  } catch (error) {
    const { name: kind, statusCode = 0 } = error as Error & { statusCode?: number };
    // Outside EC2 nothing answers, or another cloud's service does. An instance with no role is told 404.
    if (kind !== 'CredentialsProviderError' && statusCode !== 429 && statusCode < 500) return undefined;
    const remedy = 'to do without it, set AWS_EC2_METADATA_DISABLED=true';
    throw new TransientError('ORIGIN_DOWN', `${name} failed to give this host's AWS credentials; ${remedy}`);
  }
}

function keySource(name: string, accessKeyId = '', secretAccessKey = '', sessionToken?: string): CredentialSource {
  return { name, provider: () => ({ accessKeyId, secretAccessKey, sessionToken }) };
}

function profileSource({ files, values, signsInToAws }: Profile): CredentialSource {
  const name = `the profile ${JSON.stringify(files.profile)}`;
  const { aws_access_key_id: id, aws_secret_access_key: secret } = values;
  if (id && secret && !values.role_arn) return keySource(name, id, secret, values.aws_session_token);
  const provider = (sts: StsConfig) =>
    fromIni({
      ...files,
      // The SDK would send a sign-in to this endpoint too.
      clientConfig: signsInToAws ? undefined : sts,
      // It does not apply clientConfig to a profile's web identity.
      roleAssumerWithWebIdentity: ({ RoleArn: roleArn, RoleSessionName: roleSessionName, WebIdentityToken }) =>
        fromWebToken({ roleArn, roleSessionName, webIdentityToken: WebIdentityToken, clientConfig: sts })(),
    });
  return { name, provider };
}

function containerProvider(settings: Settings) {
  return fromHttp({
    awsContainerCredentialsRelativeUri: settings.AWS_CONTAINER_CREDENTIALS_RELATIVE_URI ?? '',
    awsContainerCredentialsFullUri: settings.AWS_CONTAINER_CREDENTIALS_FULL_URI ?? '',
    awsContainerAuthorizationToken: settings.AWS_CONTAINER_AUTHORIZATION_TOKEN ?? '',
    awsContainerAuthorizationTokenFile: settings.AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE ?? '',
  });
}
