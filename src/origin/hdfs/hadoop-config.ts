/** Reads Hadoop's own XML configuration. */

import { access, readFile } from 'node:fs/promises';
import { dirname, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { XMLParser } from 'fast-xml-parser';
import { DcacheError, hasCode, messageOf } from '../../api/errors.ts';
import { redact } from '../../api/redact.ts';
import type { Settings } from '../../api/settings.ts';
import type { Mounts } from '../mounts.ts';
import { configDirectory } from './hdfs-settings.ts';

/** A property's value, with its variables filled in. */
export type HadoopConfig = (name: string) => string | undefined;

/** Ends a cycle of variables, at the depth where Hadoop does. */
const MAX_SUBSTITUTIONS = 20;
/** Ends a cycle of includes. */
const MAX_INCLUDE_DEPTH = 8;

/** An element as the parser gives it: its children under its own name, and its attributes under ":@". */
type XmlNode = { [name: string]: XmlNode[] | undefined } & { '#text'?: string; ':@'?: Record<string, string> };

export async function loadHadoopConfig(settings: Settings, mounts: Mounts, signal: AbortSignal): Promise<HadoopConfig> {
  const directory = configDirectory(settings);
  if (directory === undefined) return () => undefined;
  try {
    await mounts.run(directory, signal, () => access(directory));
  } catch (error) {
    if (!hasCode(error, 'NOT_FOUND', 'FORBIDDEN')) throw error;
    const variable = settings.HADOOP_CONF_DIR ? 'HADOOP_CONF_DIR' : 'HADOOP_HOME';
    // A URI that needs no configuration still works.
    return () => {
      throw new DcacheError('CONFIG', `${variable} leads to no configuration: ${messageOf(error)}`);
    };
  }
  const values = await readSiteFiles(directory, mounts, signal);
  const lookUp = (whole: string, name: string) => {
    const [, variable, fallback] = /^env\.(\w+)(?::?-(.*))?$/.exec(name) ?? [];
    return (variable === undefined ? values.get(name) : (settings[variable] ?? fallback)) ?? whole;
  };
  return (name) => {
    let value = values.get(name);
    for (let i = 0; i < MAX_SUBSTITUTIONS; i++) value = value?.replace(/\$\{([^}$ ]+)\}/, lookUp);
    return value;
  };
}

async function readSiteFiles(directory: string, mounts: Mounts, signal: AbortSignal): Promise<Map<string, string>> {
  const values = new Map<string, string>();
  const finalNames = new Set<string>();
  for (const file of ['core-site.xml', 'hdfs-site.xml']) await load(resolve(directory, file), 0);
  return values;

  /** Returns whether the file exists. */
  async function load(file: string, depth: number): Promise<boolean> {
    if (depth > MAX_INCLUDE_DEPTH) throw new DcacheError('CONFIG', `${file} includes itself`);
    const xml = await mounts
      .run(file, signal, () => readFile(file, 'utf8'))
      .catch((error) => {
        if (hasCode(error, 'NOT_FOUND')) return undefined;
        throw hasCode(error, 'FORBIDDEN', 'DISK') ? new DcacheError('CONFIG', messageOf(error)) : error;
      });
    if (xml !== undefined) await visit(parse(xml, file), file, depth);
    return xml !== undefined;
  }

  async function visit(nodes: XmlNode[], file: string, depth: number): Promise<void> {
    for (const { ':@': attributes = {}, '#text': _text, ...element } of nodes) {
      if (element.property) set(element.property, attributes);
      else if (element.include) await include(attributes.href, element.include, file, depth);
      else await visit(Object.values(element)[0] ?? [], file, depth);
    }
  }

  function set(children: XmlNode[], attributes: Record<string, string>): void {
    const [name, value, final] = ['name', 'value', 'final'].map((tag) =>
      (textOf(children, tag) || attributes[tag])?.trim(),
    );
    if (!name || finalNames.has(name)) return;
    if (value) values.set(name, value);
    if (final === 'true') finalNames.add(name);
  }

  async function include(href: string | undefined, children: XmlNode[], file: string, depth: number): Promise<void> {
    if (href === undefined) return;
    for (const path of pathsOf(href, file)) if (await load(path, depth + 1)) return;
    const fallback = children.find((child) => child.fallback)?.fallback;
    if (fallback === undefined) throw new DcacheError('CONFIG', `${file} includes ${href}, which was not found`);
    await visit(fallback, file, depth);
  }

  /** Hadoop looks on its classpath, which holds the configuration folder, and then beside the file. */
  function pathsOf(href: string, file: string): string[] {
    if (!/^(file:|[a-z]+:\/\/)/i.test(href)) return [resolve(directory, href), resolve(dirname(file), href)];
    try {
      return [fileURLToPath(href)];
    } catch {
      throw new DcacheError('CONFIG', `${file} includes ${redact(href)}, but only local files can be included`);
    }
  }
}

function parse(xml: string, file: string): XmlNode[] {
  const parser = new XMLParser({
    preserveOrder: true,
    removeNSPrefix: true,
    parseTagValue: false,
    trimValues: false,
    // Without it, a character reference such as &#58; is left as it is.
    htmlEntities: true,
    ignoreAttributes: false,
    attributeNamePrefix: '',
  });
  try {
    return parser.parse(xml, true);
  } catch {
    // The parser's message may quote the file, which can hold passwords.
    throw new DcacheError('CONFIG', `${file} is not well-formed XML`);
  }
}

function textOf(children: XmlNode[], tag: string): string | undefined {
  const pieces = children.findLast((child) => tag in child)?.[tag];
  return pieces?.map((piece) => piece['#text'] ?? '').join('');
}
