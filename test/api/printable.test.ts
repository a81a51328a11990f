import { expect, test } from 'vitest';
import { printable, visible } from '../../src/api/printable.ts';

test('control characters are escaped, and a joiner in a path is kept', () => {
  expect(printable('a\x1b[2J\n\x9bé\u200d')).toBe('a\\x1b[2J\\x0a\\x9bé\u200d');
});

test('a name in a message also shows its invisible characters', () => {
  expect(visible('a\x1b\u202eé\u{e0001}')).toBe('a\\x1b\\u{202e}é\\u{e0001}');
});
