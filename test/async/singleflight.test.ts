import { setImmediate } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { SingleFlight } from '../../src/async/singleflight.ts';

/** Work that records each of its runs, and ends when the test says so. */
function setUp() {
  const runs = [];
  const work = (unwanted) => new Promise((resolve, reject) => runs.push({ unwanted, resolve, reject }));
  return { flights: new SingleFlight(), runs, work };
}

test('callers share a running job, and its failure is not remembered', async () => {
  const { flights, runs, work } = setUp();
  const results = [flights.join('key', work), flights.join('key', work)];
  expect(runs).toHaveLength(1);
  runs[0].reject(new Error('broke off'));
  for (const result of results) await expect(result).rejects.toThrow('broke off');
  const later = flights.join('key', work);
  runs[1].resolve('later');
  expect(await later).toBe('later');
});

test('callers of joinNext share one job that begins after the running one has ended', async () => {
  const { flights, runs, work } = setUp();
  const results = [flights.join('key', work), flights.joinNext('key', work), flights.joinNext('key', work)];
  await setImmediate();
  expect(runs).toHaveLength(1);
  runs[0].resolve('old');
  await setImmediate();
  runs[1].resolve('new');
  expect([await Promise.all(results), runs.length]).toEqual([['old', 'new', 'new'], 2]);
});

test('a job is aborted only when its last caller gives up, by whichever key that caller joined', async () => {
  const { flights, runs, work } = setUp();
  const [first, second] = [new AbortController(), new AbortController()];
  const results = [flights.join('key', work, first.signal)];
  flights.alias('key', 'other');
  results.push(flights.join('other', work, second.signal));
  first.abort('gone');
  await expect(results[0]).rejects.toBe('gone');
  expect(runs.map(({ unwanted }) => unwanted.aborted)).toEqual([false]);
  second.abort('gone too');
  await expect(results[1]).rejects.toBe('gone too');
  expect([runs[0].unwanted.aborted, flights.has('key'), flights.has('other')]).toEqual([true, false, false]);
});

test('a caller with no signal keeps a job running', async () => {
  const { flights, runs, work } = setUp();
  const kept = flights.join('key', work);
  await expect(flights.join('key', work, AbortSignal.abort('gone'))).rejects.toBe('gone');
  expect(runs[0].unwanted.aborted).toBe(false);
  runs[0].resolve('done');
  expect(await kept).toBe('done');
});
