import { expect, test } from 'vitest';
import { jobIdOf, jobOf } from '../../src/fetch/job.ts';

const jobFor = (uri, jobId = 'job') => jobOf({ jobId, resource: { uri } });

test('requests that name the same resources are one job', () => {
  expect(jobIdOf(['a', 'b'])).toBe(jobIdOf(['a', 'b']));
  expect(jobIdOf(['a', 'b'])).not.toBe(jobIdOf(['ab']));
});

test("a request's files are scheduled together only if they come from one server", () => {
  const job = jobFor('https://one/a');
  expect(job).toBeDefined();
  expect(jobFor('https://one/b/c')).toBe(job);
  expect(jobFor('https://two/a')).not.toBe(job);
  expect(jobFor('https://one/a', 'another')).not.toBe(job);
});

test("a request's only resource, and a URL that may be signed, are part of no job", () => {
  expect(jobOf({ resource: { uri: 'https://one/a' } })).toBeUndefined();
  expect(jobFor('https://one/a?signature=1')).toBeUndefined();
});
