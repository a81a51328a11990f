/** Reads the variables that say where AWS credentials are, for the origin and for `doctor`. It loads no SDK. */

import { existsSync } from 'node:fs';
import { homedir } from 'node:os';
import { DcacheError, messageOf } from '../../api/errors.ts';
import type { Settings } from '../../api/settings.ts';
import type { Examine } from '../origin.ts';

/** Each variable selects a source of credentials, and may need a second one. The first that is set wins. */
const SOURCES = [
  ['AWS_ACCESS_KEY_ID', 'AWS_SECRET_ACCESS_KEY'],
  ['AWS_PROFILE'],
  ['AWS_WEB_IDENTITY_TOKEN_FILE', 'AWS_ROLE_ARN'],
  ['AWS_CONTAINER_CREDENTIALS_RELATIVE_URI'],
  ['AWS_CONTAINER_CREDENTIALS_FULL_URI'],
] as const;
const FILE_VARIABLES = [
  'AWS_CONFIG_FILE',
  'AWS_SHARED_CREDENTIALS_FILE',
  'AWS_WEB_IDENTITY_TOKEN_FILE',
  'AWS_CA_BUNDLE',
];

/** The variable that selects the source of credentials, if one does. Throws CONFIG if that source is half set. */
export function sourceVariable(settings: Settings) {
  for (const [name, partner] of SOURCES) {
    if (partner && !settings[name] !== !settings[partner]) {
      throw new DcacheError('CONFIG', `${name} and ${partner} must be set together`);
    }
    if (settings.AWS_SESSION_TOKEN && !settings.AWS_ACCESS_KEY_ID) {
      throw new DcacheError('CONFIG', 'AWS_SESSION_TOKEN is set without its keys');
    }
    if (settings[name]) return name;
  }
}

export function profileFiles(settings: Settings) {
  const expanded = (path: string) => path.replace(/^~(?=\/)/, () => settings.HOME ?? homedir());
  return {
    filepath: expanded(settings.AWS_SHARED_CREDENTIALS_FILE ?? '~/.aws/credentials'),
    configFilepath: expanded(settings.AWS_CONFIG_FILE ?? '~/.aws/config'),
  };
}

export const examine: Examine = (settings) => {
  const problem = (message: string) => ({ level: 'problem', message, remedy: 'Correct or unset it.' }) as const;
  const missing = FILE_VARIABLES.find((name) => settings[name] && !existsSync(settings[name]));
  if (missing) return problem(`${missing} names a file that the agent cannot see`);
  try {
    const source = sourceVariable(settings) ?? Object.values(profileFiles(settings)).find(existsSync);
    if (source) return { level: 'ok', message: `credentials for s3:// come from ${source}` };
  } catch (error) {
    return problem(messageOf(error));
  }
  const remedy =
    'For a private bucket, set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, unless this host has an instance role.';
  return { level: 'note', message: 'no credentials for s3:// are set, so only public buckets can be read', remedy };
};
