import { test } from 'vitest';
import { BackOff, TransientError } from '../../src/origin/retry-policy.ts';
import { failure, HASTY, signal } from './harness.ts';

test('the limit on Retry-After applies to the sum of the waits', async () => {
  const busy = (retryAfterMs) => new TransientError('ORIGIN_DOWN', 'busy', retryAfterMs);
  const backOff = new BackOff(HASTY);
  await backOff.after(busy(20), signal);
  await failure(backOff.after(busy(29_990), signal), 'ORIGIN_DOWN');
});
