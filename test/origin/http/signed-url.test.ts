import { expect, test } from 'vitest';
import { surelyValidUntilMs, withoutCredentials } from '../../../src/origin/http/signed-url.ts';

const AMAZON = 'X-Amz-Signature=s&X-Amz-Credential=c&X-Amz-Date=20300102T030405Z&X-Amz-Expires=3600';
const WITH_MARGIN = Date.parse('2030-01-02T03:59:05Z');

test.each([
  [AMAZON, WITH_MARGIN],
  [AMAZON.replaceAll('Amz', 'Goog'), WITH_MARGIN],
  [AMAZON.replaceAll('X-Amz', 'x-goog').replace(/-[A-Z]/g, (start) => start.toLowerCase()), WITH_MARGIN],
  [`Signature=s&Key-Pair-Id=k&Expires=${WITH_MARGIN / 1000 + 300}`, WITH_MARGIN],
  ['sig=s&sv=1&se=2030-01-02T04%3A04%3A05Z', WITH_MARGIN],
  [`${AMAZON}&X-Amz-Security-Token=t`, 0],
  ['Signature=s&Key-Pair-Id=k&Policy=p', 0],
  ['sig=s&sv=1&se=never', 0],
  ['Expires=1', Infinity],
])('requests with ?%s are surely accepted until %d', (query, untilMs) => {
  expect(surelyValidUntilMs(new URL(`http://localhost/a?${query}`))).toBe(untilMs);
});

test.each([
  'x-goog-signature=s&x-goog-algorithm=a&x-goog-credential=c&x-goog-date=d&x-goog-expires=1&x-goog-signedheaders=host',
  'X-Goog-Algorithm=a&X-Goog-Credential=c&X-Goog-Date=d&X-Goog-Expires=1&X-Goog-SignedHeaders=host&x-goog-signature=s',
  'x-amz-credential=c&x-amz-signature=s',
])('the signature ?%s is not part of an identity', (query) => {
  expect(withoutCredentials(new URL(`http://localhost/a?${query}&generation=7`))).toBe(
    'http://localhost/a?generation=7',
  );
});
