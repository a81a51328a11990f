/** Reads Hadoop's own XML configuration. */

import { access, readFile } from 'node:fs/promises';
import { dirname, resolve } from 'node:path';
import { XMLParser } from 'fast-xml-parser';
import { DcacheError, hasCode, messageOf } from '../model/errors.ts';
import type { Settings } from '../model/settings.ts';
import type { Mounts } from './mounts.ts';

/** A property's value, with its variables filled in. */
export type HadoopConfig = (name: string) => string | undefined;

/** Ends a cycle of variables, at the depth where Hadoop does. */
const MAX_SUBSTITUTIONS = 20;
/** Ends a cycle of includes. */
const MAX_INCLUDE_DEPTH = 8;

/** An element as the parser gives it: its children under its own name, and its attributes under ":@". */
type XmlNode = { [name: string]: XmlNode[] | undefined } & { '#text'?: string; ':@'?: { href?: string } };

export async function loadHadoopConfig(settings: Settings, mounts: Mounts, signal: AbortSignal): Promise<HadoopConfig> {
  const values = new Map<string, { value: string; final: boolean }>();

  async function load(file: string, depth: number, optional: boolean): Promise<void> {
    if (depth > MAX_INCLUDE_DEPTH) throw new DcacheError('CONFIG', `${file} includes itself`);
    const xml = await mounts
      .run(file, signal, () => readFile(file, 'utf8'))
      .catch((error) => {
        if (optional && hasCode(error, 'NOT_FOUND')) return undefined;
        throw hasCode(error, 'NOT_FOUND', 'FORBIDDEN') ? new DcacheError('CONFIG', messageOf(error)) : error;
      });
    if (xml !== undefined) await visit(parse(xml, file), file, depth);
  }

  async function visit(nodes: XmlNode[], file: string, depth: number): Promise<void> {
    for (const { configuration, include, property, ':@': attributes } of nodes) {
      if (configuration) await visit(configuration, file, depth);
      if (include) await load(resolve(dirname(file), attributes?.href ?? ''), depth + 1, include.length > 0);
      if (!property) continue;
      const [name, value, final] = ['name', 'value', 'final'].map((tag) => textOf(property, tag));
      if (name && value && !values.get(name)?.final) values.set(name, { value, final: final === 'true' });
    }
  }

  const directory = settings.HADOOP_CONF_DIR ?? (settings.HADOOP_HOME && `${settings.HADOOP_HOME}/etc/hadoop`);
  if (directory !== undefined) {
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
    for (const file of ['core-site.xml', 'hdfs-site.xml']) await load(resolve(directory, file), 0, true);
  }

  const lookUp = (whole: string, name: string) => {
    const [, variable, fallback] = /^env\.(\w+)(?::?-(.*))?$/.exec(name) ?? [];
    return (variable === undefined ? values.get(name)?.value : (settings[variable] ?? fallback)) ?? whole;
  };
  return (name) => {
    let value = values.get(name)?.value;
    for (let i = 0; i < MAX_SUBSTITUTIONS; i++) value = value?.replace(/\$\{([^}$ ]+)\}/, lookUp);
    return value;
  };
}

function parse(xml: string, file: string): XmlNode[] {
  const parser = new XMLParser({
    preserveOrder: true,
    removeNSPrefix: true,
    parseTagValue: false,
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
  return children.find((child) => tag in child)?.[tag]?.[0]?.['#text']?.trim();
}
