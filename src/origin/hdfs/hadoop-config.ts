/** Reads Hadoop's own XML configuration. */

import { access, readFile } from 'node:fs/promises';
import { dirname, resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { XMLParser } from 'fast-xml-parser';
import { DcacheError, hasCode, messageOf } from '../../api/errors.ts';
import { redact } from '../../api/redact.ts';
import type { Settings } from '../../api/settings.ts';
import type { Mounts } from '../file/mounts.ts';

/** A property's value, with its variables filled in. */
export type HadoopConfig = (name: string) => string | undefined;

/** Ends a cycle of variables, at the depth where Hadoop does. */
const MAX_SUBSTITUTIONS = 20;
/** Ends a cycle of includes. */
const MAX_INCLUDE_DEPTH = 8;

/** An element as the parser gives it: its children under its own name, and its attributes under ":@". */
type XmlNode = { [name: string]: XmlNode[] | undefined } & { '#text'?: string; ':@'?: Record<string, string> };

export async function loadHadoopConfig(settings: Settings, mounts: Mounts, signal: AbortSignal): Promise<HadoopConfig> {
  const values = new Map<string, string>();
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
    const reader = new SiteReader(directory, values, mounts, signal);
    for (const file of ['core-site.xml', 'hdfs-site.xml']) await reader.load(resolve(directory, file), 0);
  }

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

/** Reads files and what they include, in order, into `values`. */
class SiteReader {
  private readonly finalNames = new Set<string>();

  constructor(
    private readonly directory: string,
    private readonly values: Map<string, string>,
    private readonly mounts: Mounts,
    private readonly signal: AbortSignal,
  ) {}

  /** Returns whether the file exists. */
  async load(file: string, depth: number): Promise<boolean> {
    if (depth > MAX_INCLUDE_DEPTH) throw new DcacheError('CONFIG', `${file} includes itself`);
    const xml = await this.mounts
      .run(file, this.signal, () => readFile(file, 'utf8'))
      .catch((error) => {
        if (hasCode(error, 'NOT_FOUND')) return undefined;
        throw hasCode(error, 'FORBIDDEN', 'DISK') ? new DcacheError('CONFIG', messageOf(error)) : error;
      });
    if (xml !== undefined) await this.visit(parse(xml, file), file, depth);
    return xml !== undefined;
  }

  private async visit(nodes: XmlNode[], file: string, depth: number): Promise<void> {
    for (const { ':@': attributes = {}, '#text': _text, ...element } of nodes) {
      if (element.property) this.set(element.property, attributes);
      else if (element.include) await this.include(attributes.href, element.include, file, depth);
      else await this.visit(Object.values(element)[0] ?? [], file, depth);
    }
  }

  private set(children: XmlNode[], attributes: Record<string, string>): void {
    const [name, value, final] = ['name', 'value', 'final'].map((tag) =>
      (textOf(children, tag) || attributes[tag])?.trim(),
    );
    if (!name || this.finalNames.has(name)) return;
    if (value) this.values.set(name, value);
    if (final === 'true') this.finalNames.add(name);
  }

  private async include(href: string | undefined, children: XmlNode[], file: string, depth: number): Promise<void> {
    if (href === undefined) return;
    for (const path of this.pathsOf(href, file)) if (await this.load(path, depth + 1)) return;
    const fallback = children.find((child) => child.fallback)?.fallback;
    if (fallback === undefined) throw new DcacheError('CONFIG', `${file} includes ${href}, which was not found`);
    await this.visit(fallback, file, depth);
  }

  /** Hadoop looks on its classpath, which holds the configuration folder, and then beside the file. */
  private pathsOf(href: string, file: string): string[] {
    if (!/^(file:|[a-z]+:\/\/)/i.test(href)) return [resolve(this.directory, href), resolve(dirname(file), href)];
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
