import { expect, test } from 'vitest';
import { incompatibilityOf, PROTOCOL } from '../../src/cluster/protocol.ts';

const { version, oldestVersion } = PROTOCOL;

test.each([
  ['the same release', PROTOCOL, true],
  ['a later release that still speaks this version', { version: version + 1, oldestVersion: version, more: 1 }, true],
  ['a later release that no longer does', { version: version + 2, oldestVersion: version + 1 }, false],
  ['an earlier release', { version: oldestVersion - 1 }, false],
])('an agent of %s is compatible: %j gives %s', (_name, opening, isCompatible) => {
  expect(incompatibilityOf(opening) === undefined).toBe(isCompatible);
});
