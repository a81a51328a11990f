/** Reads the chosen profile from AWS's config and credentials files. */

import { access, readFile } from 'node:fs/promises';
import { dirname } from 'node:path';
import { DcacheError, hasCode, messageOf } from '../../api/errors.ts';
import type { Settings } from '../../api/settings.ts';
import type { Mounts } from '../mounts.ts';
import { profileFiles } from './s3-settings.ts';

/** A line or a name that belongs to some source of credentials, and is not a comment. */
const CREDENTIAL_SETTING = /^\s*(aws_|role_arn|source_profile|credential_|web_identity_|sso_|login_session)/im;

export class Profile {
  /** The names are in lower case, since the AWS CLI ignores their case. */
  readonly values: Settings;

  private constructor(
    /** What the SDK needs to find the same profile. */
    readonly files: { filepath: string; configFilepath: string; profile: string; ignoreCache: boolean },
    private readonly sections: Map<string, Settings>,
  ) {
    this.values = this.section(files.profile);
  }

  static async load(settings: Settings, mounts: Mounts, signal: AbortSignal): Promise<Profile> {
    const files = { ...profileFiles(settings), profile: settings.AWS_PROFILE ?? 'default', ignoreCache: true };
    const read = (path: string) => mounts.run(path, signal, () => readFile(path, 'utf8').catch(() => ''));
    const sections = sectionsIn(await read(files.configFilepath), await read(files.filepath));
    if (files.profile !== 'default' && !sections.has(files.profile)) {
      const where = `neither ${files.configFilepath} nor ${files.filepath}`;
      throw new DcacheError('CONFIG', `AWS_PROFILE names ${JSON.stringify(files.profile)}, which is in ${where}`);
    }
    return new Profile(files, sections);
  }

  get services(): Settings {
    return this.section(`services.${this.values.services}`);
  }

  /** Whether it has any setting for credentials, even an incomplete one. */
  get hasCredentials(): boolean {
    return Object.keys(this.values).some((name) => CREDENTIAL_SETTING.test(name));
  }

  /** Whether it, or a profile that it takes credentials from, signs in to AWS itself. */
  get signsInToAws(): boolean {
    const chain = new Set([this.files.profile]);
    for (const name of chain) chain.add(this.section(name).source_profile ?? name);
    return [...chain].some((name) => Object.keys(this.section(name)).some((key) => /^(sso|login)_/.test(key)));
  }

  /** Throws CONFIG for a file that cannot be opened or parsed, which `load` takes for an empty one, as the SDK does. */
  async checkFiles(settings: Settings, mounts: Mounts, signal: AbortSignal): Promise<void> {
    await checkFile(this.files.filepath, settings.AWS_SHARED_CREDENTIALS_FILE !== undefined, mounts, signal);
    await checkFile(this.files.configFilepath, settings.AWS_CONFIG_FILE !== undefined, mounts, signal);
  }

  private section(name: string): Settings {
    const entries = Object.entries(this.sections.get(name) ?? {});
    return Object.fromEntries(entries.map(([key, value]) => [key.toLowerCase(), value]));
  }
}

async function checkFile(path: string, isNamed: boolean, mounts: Mounts, signal: AbortSignal): Promise<void> {
  const accessError = () => access(dirname(path)).catch((error: unknown) => error);
  if (!isNamed && (await mounts.run(path, signal, accessError))) return;
  const text = await mounts
    .run(path, signal, () => readFile(path, 'utf8'))
    .catch((error) => {
      if (!isNamed && hasCode(error, 'NOT_FOUND')) return '';
      if (!hasCode(error, 'NOT_FOUND', 'FORBIDDEN', 'DISK')) throw error;
      throw new DcacheError('CONFIG', `AWS's settings could not be loaded: ${messageOf(error)}`);
    });
  // An ignored endpoint would lead to AWS's bucket of the same name. Zero bytes mean UTF-16.
  const matters = CREDENTIAL_SETTING.test(text) || /^\s*endpoint_url|\0/im.test(text);
  if (!matters || parseIni(text).size > 0) return;
  const remedy = 'write "name = value" under "[default]", in UTF-8 with LF or CRLF';
  throw new DcacheError('CONFIG', `${path} holds no profile; ${remedy}`);
}

/** The config file writes `[profile a]` where the credentials file writes `[a]`. The latter's values win. */
export function sectionsIn(config: string, credentials: string): Map<string, Settings> {
  const written = parseIni(config);
  const sections = new Map([...written].filter(([name]) => /^(default$|services\.|sso-session\.)/.test(name)));
  for (const [name, values] of written)
    if (name.startsWith('profile.')) sections.set(name.replace('profile.', ''), values);
  for (const [name, values] of parseIni(credentials)) sections.set(name, { ...sections.get(name), ...values });
  return sections;
}

/**
 * This parser must agree with the SDK's, which reads the files again to assume a role. A heading such as `[services a]`
 * gives the section "services.a", and a nested setting is named like "s3.b".
 */
function parseIni(text: string): Map<string, Settings> {
  const sections = new Map<string, Settings>();
  let [section, parent] = ['', ''];
  for (const line of text.split('\n')) {
    const content = line.replace(/(^|\s)[;#].*/s, '').trim();
    const [, name, value] = /^([^=]+)=(.*)/s.exec(content)?.map((part) => part.trim()) ?? [];
    if (/^\[.*\]$/s.test(content)) [section, parent] = [sectionOf(content.slice(1, -1)), ''];
    else if (section && name && !value) parent = `${name}.`;
    else if (section && name) {
      if (!/^\s/.test(line)) parent = '';
      sections.set(section, { ...sections.get(section), [parent + name]: value });
    }
  }
  return sections;
}

function sectionOf(heading: string): string {
  const [, kind, , name] = /^([\w-]+)\s(["']?)([\w@+.%:/-]+)\2$/.exec(heading) ?? [];
  if (kind === undefined) return heading;
  return ['profile', 'services', 'sso-session'].includes(kind) ? `${kind}.${name}` : '';
}
