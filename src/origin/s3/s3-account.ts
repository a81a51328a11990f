/** Works out the endpoints, region and credentials from given settings, where the SDK would look in process.env. */

import { DcacheError } from '../../api/errors.ts';
import { redact } from '../../api/redact.ts';
import type { Settings } from '../../api/settings.ts';
import type { Mounts } from '../mounts.ts';
import { type CredentialSource, configuredSource, instanceSource } from './s3-credentials.ts';
import { Profile } from './s3-profile.ts';

export interface Account {
  /** Undefined for AWS itself, as is `stsEndpoint`. */
  readonly endpoint: string | undefined;
  readonly stsEndpoint: string | undefined;
  readonly forcePathStyle: boolean;
  readonly region: string;
  /** Undefined if there are none, so that requests go unsigned. */
  readonly credentials: CredentialSource | undefined;
}

export async function accountFor(settings: Settings, mounts: Mounts, signal: AbortSignal): Promise<Account> {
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
  throw new DcacheError(
    'CONFIG',
    `the profile's addressing_style is ${JSON.stringify(written)}; use path, virtual or auto`,
  );
}
