/** The cluster key's file, and the keys that each port derives from it. */
import { hkdfSync, randomBytes } from 'node:crypto';
import { DcacheError } from '../api/errors.ts';

const KEY_BYTES = 32;
/** libp2p's format for the key of a private network. */
const PREAMBLE = ['/key/swarm/psk/1.0.0/', '/base16/'];

export interface ClusterKey {
  /** This key is in libp2p's format. */
  readonly control: Buffer;
  readonly blocks: Buffer;
  /** Salts the passwords that go into keys. */
  readonly identities: Buffer;
}

export function newKeyFile(): string {
  return keyFile(randomBytes(KEY_BYTES));
}

/** Agents whose `terms` differ get different keys, and so cannot meet. */
export function parseKeyFile(text: string, path: string, terms = ''): ClusterKey {
  const words = text.toLowerCase().match(/\S+/g) ?? [];
  const hex = words.pop() ?? '';
  if (words.join() !== PREAMBLE.join() || !/^[\da-f]{64}$/.test(hex)) {
    throw new DcacheError('CONFIG', `${path} is not a cluster key; make one with "dcache-p2p keygen FILE"`);
  }
  const derive = (use: string) => Buffer.from(hkdfSync('sha256', Buffer.from(hex, 'hex'), terms, use, KEY_BYTES));
  return {
    control: Buffer.from(keyFile(derive('dcache-p2p control'))),
    blocks: derive('dcache-p2p blocks'),
    identities: derive('dcache-p2p identities'),
  };
}

function keyFile(key: Buffer): string {
  return `${[...PREAMBLE, key.toString('hex')].join('\n')}\n`;
}
