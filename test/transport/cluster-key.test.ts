import { expect, test } from 'vitest';
import { newKeyFile, parseKeyFile } from '../../src/transport/cluster-key.ts';

const text = newKeyFile();

test('a key means the same however an editor has saved it', () => {
  for (const saved of [text.replaceAll('\n', '\r\n'), `\uFEFF${text}\n\n`, text.toUpperCase(), text.trim()]) {
    expect(parseKeyFile(saved, 'key')).toEqual(parseKeyFile(text, 'key'));
  }
});

test('each port has a key of its own, and each file gives other keys', () => {
  const keys = [text, newKeyFile()].map((file) => parseKeyFile(file, 'key'));
  const secrets = keys.flatMap(({ control, blocks }) => [`${control}`.split('\n')[2], blocks.toString('hex')]);
  expect(new Set([...secrets, text.split('\n')[2]]).size).toBe(5);
});

test.each([
  ['empty', ''],
  ['cut short', text.slice(0, -3)],
  ['two keys', text + text],
  ['a bare secret', text.split('\n')[2]],
])('a file that is %s is refused by name', (_name, bad) => {
  expect(() => parseKeyFile(bad, '/etc/key')).toThrow(
    /^\/etc\/key is not a cluster key; make one with [^\d]*2p keygen FILE"$/,
  );
});
