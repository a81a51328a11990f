/** Works out the endpoint, region and credentials from given settings, where the SDK would look in process.env. */

import { homedir } from 'node:os';
import type { S3ClientConfig } from '@aws-sdk/client-s3';
import { fromHttp } from '@aws-sdk/credential-provider-http';
import { fromIni } from '@aws-sdk/credential-provider-ini';
import { defaultProvider } from '@aws-sdk/credential-provider-node';
import { fromTokenFile } from '@aws-sdk/credential-provider-web-identity';
import { parseKnownFiles } from '@smithy/core/config';
import { DcacheError } from '../model/errors.ts';
import { redact } from '../model/redact.ts';
import type { Settings } from '../model/settings.ts';
import type { Mounts } from './mounts.ts';

export interface Account {
  /** Undefined for AWS itself. */
  readonly endpoint: string | undefined;
  readonly region: string;
  readonly credentials: S3ClientConfig['credentials'];
}

export async function accountFor(settings: Settings, mounts: Mounts, signal: AbortSignal): Promise<Account> {
  const garbled = Object.keys(settings).find((name) => name.startsWith('AWS_') && /\p{Cc}/u.test(settings[name] ?? ''));
  if (garbled) throw new DcacheError('CONFIG', `${garbled} holds a line break or another control character`);
  const home = settings.HOME ?? homedir();
  const files = {
    filepath: settings.AWS_SHARED_CREDENTIALS_FILE ?? `${home}/.aws/credentials`,
    configFilepath: settings.AWS_CONFIG_FILE ?? `${home}/.aws/config`,
    profile: settings.AWS_PROFILE ?? 'default',
    ignoreCache: true,
  };
  const sections = await mounts.run(files.filepath, signal, () => parseKnownFiles(files));
  if (files.profile !== 'default' && sections[files.profile] === undefined) {
    const where = `neither ${files.configFilepath} nor ${files.filepath}`;
    throw new DcacheError('CONFIG', `AWS_PROFILE names ${JSON.stringify(files.profile)}, which is in ${where}`);
  }
  const profile = sections[files.profile] ?? {};
  const endpoint =
    settings.AWS_ENDPOINT_URL_S3 ??
    settings.AWS_ENDPOINT_URL ??
    sections[`services.${profile.services}`]?.['s3.endpoint_url'] ??
    profile.endpoint_url;
  return {
    endpoint: endpoint && checkedEndpoint(endpoint),
    // Any region will do to start with, since S3 names the bucket's own.
    region: checkedRegion(settings.AWS_REGION ?? settings.AWS_DEFAULT_REGION ?? profile.region ?? 'us-east-1'),
    credentials: credentialsFor(settings, files),
  };
}

/** Settings that name a source get that source or nothing: falling through could sign as the agent. */
function credentialsFor(settings: Settings, files: Parameters<typeof fromIni>[0]): Account['credentials'] {
  const both = (first: string, second: string) => {
    const [a, b] = [settings[first], settings[second]];
    if (a !== undefined && b !== undefined) return [a, b] as const;
    if (a === undefined && b === undefined) return undefined;
    throw new DcacheError('CONFIG', `${first} and ${second} must be set together`);
  };
  const keys = both('AWS_ACCESS_KEY_ID', 'AWS_SECRET_ACCESS_KEY');
  if (keys) return { accessKeyId: keys[0], secretAccessKey: keys[1], sessionToken: settings.AWS_SESSION_TOKEN };
  if (settings.AWS_SESSION_TOKEN) throw new DcacheError('CONFIG', 'AWS_SESSION_TOKEN is set without its keys');
  if (settings.AWS_PROFILE) return fromIni(files);
  const role = both('AWS_WEB_IDENTITY_TOKEN_FILE', 'AWS_ROLE_ARN');
  if (role) {
    const roleSessionName = settings.AWS_ROLE_SESSION_NAME ?? 'dcache-p2p';
    return fromTokenFile({ webIdentityTokenFile: role[0], roleArn: role[1], roleSessionName });
  }
  if (settings.AWS_CONTAINER_CREDENTIALS_RELATIVE_URI ?? settings.AWS_CONTAINER_CREDENTIALS_FULL_URI) {
    return fromHttp({
      awsContainerCredentialsRelativeUri: settings.AWS_CONTAINER_CREDENTIALS_RELATIVE_URI ?? '',
      awsContainerCredentialsFullUri: settings.AWS_CONTAINER_CREDENTIALS_FULL_URI ?? '',
      awsContainerAuthorizationToken: settings.AWS_CONTAINER_AUTHORIZATION_TOKEN ?? '',
      awsContainerAuthorizationTokenFile: settings.AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE ?? '',
    });
  }
  return settings.AWS_SHARED_CREDENTIALS_FILE ? fromIni(files) : defaultProvider(files);
}

function checkedRegion(region: string): string {
  if (/^[a-z\d]+(-+[a-z\d]+)*$/i.test(region)) return region;
  throw new DcacheError('CONFIG', `${JSON.stringify(region)} is not an S3 region; check AWS_REGION or the profile`);
}

function checkedEndpoint(endpoint: string): string {
  if (/^https?:\/\//i.test(endpoint) && URL.canParse(endpoint)) return redact(new URL(endpoint).href);
  throw new DcacheError('CONFIG', `the S3 endpoint ${redact(endpoint)} is not an http:// or https:// URL`);
}
