import { expect, test } from 'vitest';
import { formatAddress, parseAddress } from '../../src/cluster/address.ts';

test.each([
  ['Node-1.Example', 'node-1.example:7400'],
  ['10.0.0.1:80', '10.0.0.1:80'],
  ['::1', '[::1]:7400'],
  ['[fe80::1]:65534', '[fe80::1]:65534'],
])('%s is %s', (text, address) => {
  expect(formatAddress(parseAddress(text))).toBe(address);
});

test.each(['', 'host:', 'host:0', 'host:65535', 'http://host', 'a b', 'host\n'])('%j is no address', (text) => {
  expect(() => parseAddress(text)).toThrow('is not HOST or HOST:PORT');
});
