import { expect, test } from 'vitest';
import { Versions } from '../../src/fetch/versions.ts';
import { MAX_ENTRIES } from '../../src/origin/failures.ts';
import { fakeS3 } from '../origin/fakes.ts';
import { originsWith, signal } from '../origin/harness.ts';

const asker = (options = {}) => ({ settings: {}, maxAgeMs: 0, signal, ...options });

/** Origins whose probes end when the test says so, or when they are aborted. */
function manual(stopping = signal) {
  const probes = [];
  const probe = (_uri, signal) =>
    new Promise((resolve, reject) => {
      const version = `${probes.length}`;
      probes.push({ signal, answer: () => resolve({ type: 'file', version }) });
      signal.addEventListener('abort', () => reject(signal.reason));
    });
  const versions = new Versions({ probe }, undefined, stopping);
  const ask = (options) => {
    const stop = new AbortController();
    const version = versions.current('uri', asker({ signal: stop.signal, ...options })).then(
      ({ version }) => version,
      () => 'gone',
    );
    return { version, leave: () => stop.abort() };
  };
  const started = (count) => expect.poll(() => probes.length, { interval: 1 }).toBe(count);
  return { probes, ask, started };
}

test.each([20_000, MAX_ENTRIES])('--max-age holds for a directory of %i entries, beside a file', async (count) => {
  const probed = [];
  const probe = async (uri) => {
    probed.push(uri);
    return uri === 'file' ? { type: 'file', version: 'v' } : { type: 'directory', version: 'v', entries: Array(count) };
  };
  const versions = new Versions({ probe }, undefined, signal);
  for (const uri of ['file', 'directory', 'file', 'directory']) await versions.current(uri, asker({ maxAgeMs: 1e6 }));
  expect(probed).toEqual(['file', 'directory']);
});

test('callers who come during a probe share the next, which goes on while one of them waits', async () => {
  const { probes, ask, started } = manual();
  const first = ask();
  await started(1);
  const [second, third] = [ask(), ask()];
  probes[0].answer();
  await started(2);
  second.leave();
  expect([await second.version, probes[1].signal.aborted]).toEqual(['gone', false]);
  probes[1].answer();
  expect([await first.version, await third.version, probes.length]).toEqual(['0', '1', 2]);
});

test('a probe that nobody waits for is stopped or never begun, and spoils nothing for later callers', async () => {
  const { probes, ask, started } = manual();
  ask();
  await started(1);
  probes[0].answer();
  const running = ask();
  await started(2);
  const queued = ask();
  queued.leave();
  await queued.version;
  running.leave();
  await expect.poll(() => probes[1].signal.aborted).toBe(true);
  expect(await ask({ maxAgeMs: 1e6 }).version).toBe('0');
  const later = ask();
  await started(3);
  probes[2].answer();
  expect(await later.version).toBe('2');
});

test("the agent's end stops a probe", async () => {
  const stopping = new AbortController();
  const { ask, started, probes } = manual(stopping.signal);
  const { version } = ask();
  await started(1);
  stopping.abort();
  expect([await version, probes[0].signal.aborted]).toEqual(['gone', true]);
});

test('the requests for a large prefix stop when its caller leaves', async () => {
  const { env, uri, put, wire } = await fakeS3();
  for (let n = 0; n < 500; n++) await put(`p/${n}`, '');
  const origins = originsWith(env);
  let probing;
  const probe = (...args) => {
    probing = origins.probe(...args);
    return probing;
  };
  const stop = new AbortController();
  const { push } = wire.requests;
  wire.requests.push = (request) => push.call(wire.requests, request) === 20 && stop.abort();
  await expect(
    new Versions({ probe }, undefined, signal).current(uri('p/'), asker({ signal: stop.signal })),
  ).rejects.toThrow();
  await probing.catch(() => {});
  expect(wire.requests.length).toBeLessThan(100);
});
