import { expect, test } from 'vitest';
import { parseCount, parseDurationMs, parseRate, parseSize } from '../../src/config/units.ts';

test('sizes are bytes, decimal or binary as they are written', () => {
  const sizes = ['512', '2kB', '1.5 KiB', '10G', '10gb', ' 1Ti '];
  expect(sizes.map(parseSize)).toEqual([512, 2000, 1536, 10 * 2 ** 30, 1e10, 2 ** 40]);
});

test('a rate is a size each second', () => {
  expect(['4096', '50MB', '50mb/s', ' 1.5 KiB/S '].map(parseRate)).toEqual([4096, 5e7, 5e7, 1536]);
});

test.each(['0', '0MB/s', '0.1', '/s', '50MB/h', '50Mbit', '50Mbps', '50Mb/s'])('%j is not a rate', (text) => {
  expect(() => parseRate(text)).toThrow(`"${text}" is not a rate`);
});

test('durations need their unit', () => {
  expect(['0', '250ms', '1.5s', '2 min', '1H', '7d'].map(parseDurationMs)).toEqual([0, 250, 1500, 12e4, 36e5, 6048e5]);
});

test.each(['', '-1', '1,5', '1e3', '5 parsecs', '5constructor'])(
  '%j is not a size, rate, duration or count',
  (text) => {
    for (const parse of [parseSize, parseRate, parseDurationMs, parseCount])
      expect(() => parse(text)).toThrow(`"${text}" is not`);
  },
);
