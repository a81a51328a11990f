import { once } from 'node:events';
import { MessageChannel } from 'node:worker_threads';
import { expect, onTestFinished, test } from 'vitest';
import { DcacheError } from '../../src/api/errors.ts';
import { Channel } from '../../src/async/channel.ts';

function channelTo(methods) {
  const { port1, port2 } = new MessageChannel();
  onTestFinished(() => port1.close());
  new Channel(port2, methods);
  return new Channel(port1);
}

test('a function is called back, with functions of the other side, only until its call has settled', async () => {
  let kept;
  const channel = channelTo({
    lend(use) {
      kept = use;
      return use((number) => number + 1);
    },
  });
  const results = [];
  await channel.call('lend', async (increase) => results.push(await increase(1)));
  await kept(() => 0);
  expect(results).toEqual([2]);
});

test('an ArrayBuffer is moved there and back', async () => {
  const sent = Uint8Array.of(1, 2).buffer;
  const returned = await channelTo({ echo: (buffer) => buffer }).call('echo', sent);
  expect([sent.byteLength, ...new Uint8Array(returned)]).toEqual([0, 1, 2]);
});

test('an aborted call fails with its own reason, and only after the other side has finished', async () => {
  const steps = [];
  const channel = channelTo({
    async work(begun, signal) {
      begun();
      await once(signal, 'abort');
      await new Promise((resolve) => setTimeout(resolve, 20));
      steps.push('finished');
      throw signal.reason;
    },
  });
  const stop = new AbortController();
  await channel.call('work', () => stop.abort('unwanted'), stop.signal).catch((reason) => steps.push(reason));
  expect(steps).toEqual(['finished', 'unwanted']);
});

test('an error keeps its code and its cause', async () => {
  const cause = Object.assign(new Error('no space'), { code: 'ENOSPC' });
  const fail = () => Promise.reject(new DcacheError('NO_ROOM', 'it is full', { cause }));
  const error = await channelTo({ fail })
    .call('fail')
    .catch((error) => error);
  expect(error).toBeInstanceOf(DcacheError);
  expect(error).toMatchObject({ code: 'NO_ROOM', message: 'it is full', cause: { code: 'ENOSPC' } });
});

test('closing fails the calls under way and all later ones', async () => {
  const channel = channelTo({ hang: () => new Promise(() => {}) });
  const hanging = channel.call('hang');
  channel.close(new Error('it ended'));
  await expect(hanging).rejects.toThrow('it ended');
  await expect(channel.call('hang')).rejects.toThrow('it ended');
});
