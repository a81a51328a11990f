/** Takes a delegation token from the files that YARN and `hdfs fetchdt` write. */

import { lookup } from 'node:dns/promises';
import { readFile } from 'node:fs/promises';
import { DcacheError } from '../../api/errors.ts';
import { ignoring } from '../failures.ts';
import type { Mounts } from '../mounts.ts';
import type { NameService } from './namenodes.ts';

const HDFS_KINDS = ['HDFS_DELEGATION_TOKEN', 'WEBHDFS delegation', 'SWEBHDFS delegation'];

interface Token {
  readonly kind: string;
  /** HOST:PORT, ADDRESS:PORT or ha-hdfs:SERVICE. */
  readonly service: string;
  readonly encoded: string;
}

/** Reads a comma-separated list. As in Hadoop, a missing file is skipped, and later files come first. */
export async function readTokenFiles(list = '', mounts: Mounts, signal: AbortSignal): Promise<Token[]> {
  const files = list.split(',').flatMap((file) => file.trim() || []);
  const found: Token[][] = [];
  for (const file of files) {
    const bytes = await mounts.run(file, signal, () => readFile(file)).catch(ignoring('NOT_FOUND'));
    if (bytes) found.unshift(parseTokens(file, bytes));
  }
  if (files.length > 0 && found.length === 0) {
    throw new DcacheError('CONFIG', `the token file ${files.join(' or ')} was not found`);
  }
  return found.flat();
}

/** Finds this name service's own token, since another cluster's must not be sent to it. */
export async function tokenFor(nameService: NameService, all: readonly Token[]): Promise<string | undefined> {
  const tokens = all.filter(({ kind }) => HDFS_KINDS.includes(kind));
  const issuedBy = (hosts: string[]) =>
    tokens.find(({ service }) => hosts.includes(service.replace(/^ha-\w+:|:\d+$/g, '')))?.encoded;
  const nameNodes = nameService.addresses.map((address) => new URL(address).hostname);
  const byName = issuedBy([nameService.host, ...nameNodes]);
  if (byName !== undefined || tokens.length === 0) return byName;
  const resolved = await Promise.all(nameNodes.map((host) => lookup(host, { all: true }).catch(() => [])));
  return issuedBy(resolved.flat().map(({ address }) => address));
}

/** "HDTS", a zero, a count, and for each token an alias and four fields, each after its length. */
function parseTokens(file: string, bytes: Buffer): Token[] {
  let at = 0;
  const unreadable = () => new DcacheError('CONFIG', `${file} is not a Hadoop token file in the writable format`);
  const take = (length: number) => {
    if (at + length > bytes.length) throw unreadable();
    at += length;
    return bytes.subarray(at - length, at);
  };
  // A number up to 127 is one byte. A first byte of -113 or less says how many bytes follow.
  const number = () => {
    const first = take(1).readInt8();
    if (first >= 0) return first;
    const length = -112 - first;
    if (length < 1 || length > 4) throw unreadable();
    return take(length).readUIntBE(0, length);
  };
  const field = () => take(number()).toString();

  if (take(5).toString() !== 'HDTS\0') throw unreadable();
  const tokens: Token[] = [];
  for (let left = number(); left > 0; left--) {
    const _alias = field();
    const start = at;
    const [_identifier, _password, kind, service] = [field(), field(), field(), field()];
    tokens.push({ kind, service, encoded: bytes.toString('base64url', start, at) });
  }
  return tokens;
}
