/** Parses AWS's config and credentials files. It must agree with the SDK, which reads them again to assume a role. */

import type { Settings } from '../../api/settings.ts';

/** A heading such as `[services a]` gives the section "services.a", and a nested setting is named like "s3.b". */
export function parseIni(text: string): Map<string, Settings> {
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

/** The config file writes `[profile a]` where the credentials file writes `[a]`. The latter's values win. */
export function sectionsIn(config: string, credentials: string): Map<string, Settings> {
  const written = parseIni(config);
  const sections = new Map([...written].filter(([name]) => /^(default$|services\.|sso-session\.)/.test(name)));
  for (const [name, values] of written)
    if (name.startsWith('profile.')) sections.set(name.replace('profile.', ''), values);
  for (const [name, values] of parseIni(credentials)) sections.set(name, { ...sections.get(name), ...values });
  return sections;
}
