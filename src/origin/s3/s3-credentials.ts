/** Chooses one source of AWS credentials. If it fails no other is tried, since that could sign as someone else. */

import type { S3ClientConfig } from '@aws-sdk/client-s3';
import { fromHttp } from '@aws-sdk/credential-provider-http';
import { fromIni } from '@aws-sdk/credential-provider-ini';
import { fromTokenFile, fromWebToken } from '@aws-sdk/credential-provider-web-identity';
import { fromInstanceMetadata } from '@smithy/credential-provider-imds';
import { DcacheError } from '../../api/errors.ts';
import type { Settings } from '../../api/settings.ts';
import { TransientError } from '../retry-policy.ts';
import type { Profile } from './s3-profile.ts';

/** How to reach STS, the service that gives the credentials of a role. */
type StsConfig = NonNullable<Parameters<typeof fromWebToken>[0]['clientConfig']>;

export interface CredentialSource {
  /** For messages. */
  readonly name: string;
  provider(sts: StsConfig): S3ClientConfig['credentials'];
}

/** The source that the settings or the profile name, if they name one. */
export function configuredSource(settings: Settings, profile: Profile): CredentialSource | undefined {
  const saved = profile.hasCredentials ? profileSource(profile) : undefined;
  return (
    keySource(settings) ??
    (settings.AWS_PROFILE ? saved : undefined) ??
    webIdentitySource(settings) ??
    containerSource(settings) ??
    saved
  );
}

/** The role of this host, if it has one and the settings leave the choice to it. */
export async function instanceSource(settings: Settings): Promise<CredentialSource | undefined> {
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

function keySource(settings: Settings): CredentialSource | undefined {
  const keys = both(settings, 'AWS_ACCESS_KEY_ID', 'AWS_SECRET_ACCESS_KEY');
  const sessionToken = settings.AWS_SESSION_TOKEN;
  if (!keys && sessionToken) throw new DcacheError('CONFIG', 'AWS_SESSION_TOKEN is set without its keys');
  if (!keys) return undefined;
  const [accessKeyId, secretAccessKey] = keys;
  return { name: 'AWS_ACCESS_KEY_ID', provider: () => ({ accessKeyId, secretAccessKey, sessionToken }) };
}

function profileSource({ files, values, signsInToAws }: Profile): CredentialSource {
  const name = `the profile ${JSON.stringify(files.profile)}`;
  const { aws_access_key_id: accessKeyId, aws_secret_access_key: secretAccessKey } = values;
  if (accessKeyId && secretAccessKey && !values.role_arn) {
    return { name, provider: () => ({ accessKeyId, secretAccessKey, sessionToken: values.aws_session_token }) };
  }
  const provider = (sts: StsConfig) =>
    fromIni({
      ...files,
      // The SDK would send a sign-in to this endpoint too.
      clientConfig: signsInToAws ? undefined : sts,
      // It does not apply clientConfig to a profile's web identity.
      roleAssumerWithWebIdentity: ({ RoleArn, RoleSessionName, WebIdentityToken }) =>
        fromWebToken({
          roleArn: RoleArn,
          roleSessionName: RoleSessionName,
          webIdentityToken: WebIdentityToken,
          clientConfig: sts,
        })(),
    });
  return { name, provider };
}

function webIdentitySource(settings: Settings): CredentialSource | undefined {
  const name = 'AWS_WEB_IDENTITY_TOKEN_FILE';
  const [webIdentityTokenFile, roleArn] = both(settings, name, 'AWS_ROLE_ARN') ?? [];
  if (!roleArn) return undefined;
  const roleSessionName = settings.AWS_ROLE_SESSION_NAME ?? 'dcache-p2p';
  return {
    name,
    provider: (clientConfig) => fromTokenFile({ webIdentityTokenFile, roleArn, roleSessionName, clientConfig }),
  };
}

function containerSource(settings: Settings): CredentialSource | undefined {
  const names = ['AWS_CONTAINER_CREDENTIALS_RELATIVE_URI', 'AWS_CONTAINER_CREDENTIALS_FULL_URI'];
  const name = names.find((each) => settings[each]);
  if (!name) return undefined;
  const provider = () =>
    fromHttp({
      awsContainerCredentialsRelativeUri: settings.AWS_CONTAINER_CREDENTIALS_RELATIVE_URI ?? '',
      awsContainerCredentialsFullUri: settings.AWS_CONTAINER_CREDENTIALS_FULL_URI ?? '',
      awsContainerAuthorizationToken: settings.AWS_CONTAINER_AUTHORIZATION_TOKEN ?? '',
      awsContainerAuthorizationTokenFile: settings.AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE ?? '',
    });
  return { name, provider };
}

function both(settings: Settings, first: string, second: string): [string, string] | undefined {
  const [a, b] = [settings[first], settings[second]];
  if (a !== undefined && b !== undefined) return [a, b];
  if (a === undefined && b === undefined) return undefined;
  throw new DcacheError('CONFIG', `${first} and ${second} must be set together`);
}
