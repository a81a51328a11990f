import { posix } from 'node:path';
import { fileURLToPath } from 'node:url';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { checkName, distinct, MAX_RESOURCES, parseResource } from '../../src/api/resource.ts';
import { directoryOf } from '../agent/rig.ts';

const HEX = 'ab'.repeat(32);
const USAGE = expect.objectContaining({ code: 'USAGE' });
const parse = (text, kind = 'file') => parseResource(text, kind, '/cwd');
const holds = (...args) => fc.assert(fc.property(...args), { seed: 1, numRuns: 300 });
const made = (...units) => fc.string({ unit: fc.constantFrom(...units), minLength: 1, maxLength: 12 });
const segment = made(...'aZ9 .,#%?&=+*\\:~é名😀', '%20').filter((text) => text !== '.' && text !== '..');

test.each([
  ['https://host/a/b.tar.gz?sig=x/y', 'b.tar.gz'],
  ['s3://bucket/prefix/', 'prefix'],
  ['hdfs:///a/b c', 'b c'],
  ['file:/a/b%20%23%2Cc', 'b #,c'],
  ['cid:bafkabc', 'bafkabc'],
  ['http://host/f#./a//b%20c/', 'a/b c'],
  ['http://host/f#', 'f'],
  ['http://host/f#sha256sums.txt', 'sha256sums.txt'],
  ['100%20.txt', '100%20.txt'],
  ['a#b#c', 'c'],
  ['.', 'cwd'],
])('%s is linked as %s', (text, name) => expect(parse(text).name).toBe(name));

test.each([
  '',
  '#x',
  'http://host/',
  'http://host/a%2Fb',
  'f#/x',
  'f#..',
  'f#a/%2E%2E/b',
  'f#.',
  'f#a%00',
  `f#${'é'.repeat(128)}`,
])('%j is refused', (text) => expect(() => parse(text)).toThrow(USAGE));

test.each([
  ['s3:/bucket/key', 's3://BUCKET/KEY'],
  ['S3A:bucket/key', 's3a://BUCKET/KEY'],
  ['s3:///bucket/key', 's3://BUCKET/KEY'],
  ['s3//bucket/key', 's3://BUCKET/KEY'],
  [' s3://bucket/key', 's3://BUCKET/KEY'],
  ['https:/me:secret@host/f', 'https://HOST/PATH'],
  ['http:\\\\host\\f', 'http://HOST/PATH'],
  ['webhdfs:/host/f', 'webhdfs://HOST/PATH'],
  ['hdfs:data/f', 'hdfs:///PATH'],
  ['file:data/f', 'file:///PATH'],
])('the error for %j suggests %s', (text, form) => {
  expect(() => parse(text)).toThrow(`write ${form}`);
  expect(() => parse(text)).not.toThrow(/password|secret/);
});

test('a path that exists is not taken for a mistyped URI', async () => {
  const cwd = await directoryOf({ 'file:1': '', 'http/index.html': '' });
  const uris = ['file:1', 'http//index.html'].map((text) => parseResource(text, 'file', cwd).uri);
  expect(uris).toEqual([`file://${cwd}/file:1`, `file://${cwd}/http/index.html`]);
});

test('an encoded segment or NAME comes back as it was', () =>
  holds(segment, fc.array(segment, { minLength: 1, maxLength: 3 }), (last, name) => {
    const uri = `https://host/dir/${encodeURIComponent(last)}?query`;
    expect(parse(uri)).toMatchObject({ uri, name: last });
    const fragment = `${name.map(encodeURIComponent).join('/')}&sha256=${HEX.toUpperCase()}`;
    expect(parse(`${uri}#${fragment}`)).toEqual({ uri, name: name.join('/'), kind: 'file', sha256: HEX });
  }));

test('a plain path is taken as it is typed', () =>
  holds(segment, (last) => {
    const { uri, name } = parse(`dir/${last}#`);
    expect([fileURLToPath(uri), name]).toEqual([`/cwd/dir/${last}`, last]);
  }));

test('an accepted name stays inside the directory, and has one spelling', () =>
  holds(made('a', '.', '..', '/', '%2F', '%2e', '\n'), (text) => {
    let name;
    try {
      ({ name } = parse(`f#${text}`));
    } catch (error) {
      return void expect(error).toEqual(USAGE);
    }
    expect(posix.resolve('/task', name)).toBe(`/task/${name}`);
    expect(checkName(name)).toBe(name);
  }));

test('a mistyped digest is never taken for a name', () =>
  holds(
    fc.constantFrom('', 'n&', 'n#', 'n?', 'n;', 'n ', 'n%26'),
    fc.constantFrom('sha256', 'SHA256', 'sha-256', 'sha', 'sha512', 'md5', 'sha256sum'),
    fc.constantFrom('=', ':', ' = ', '%3D'),
    fc.constantFrom(HEX, HEX.slice(1), `${HEX}0`, `${HEX}&n`, '', 'zz'),
    (before, algorithm, equals, value) => {
      const read = () => parse(`http://host/f#${before}${algorithm}${equals}${value}`);
      const isRight = ['', 'n&'].includes(before) && /^sha256=$/i.test(algorithm + equals) && value === HEX;
      if (isRight) expect(read().sha256).toBe(HEX);
      else expect(read).toThrow(USAGE);
    },
  ));

test('repeats are merged, and keep every demand', () => {
  const all = [
    parse('a.jar'),
    parse('b.jar', 'libjar'),
    parse(`a.jar#sha256=${HEX}`),
    parse('./a.jar', 'libjar'),
    parse('a.jar'),
  ];
  expect(distinct(all)).toMatchObject([{ name: 'b.jar' }, { name: 'a.jar', kind: 'libjar', sha256: HEX }]);
});

test.each([
  [parse('a#x'), parse('b#x')],
  [parse('a'), parse('a', 'archive')],
  [parse(`a#sha256=${HEX}`), parse(`a#sha256=${'0'.repeat(64)}`)],
  [parse('a#x/y/z'), parse('b#x')],
])('resources whose names conflict are refused (%#)', (a, b) => {
  expect(() => distinct([a, b])).toThrow(USAGE);
  expect(() => distinct([b, a])).toThrow(USAGE);
});

test('too many resources are refused', () => {
  expect(() => distinct(Array(MAX_RESOURCES + 1).fill(parse('a')))).toThrow('too many');
});
