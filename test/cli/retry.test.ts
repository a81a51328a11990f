import { expect, test } from 'vitest';
import { useDesks } from './rig.ts';

const newDesk = useDesks();

/** An origin that asks for a wait too long to be taken, until it has been asked `failures` times. */
async function flakyOrigin(desk, failures, status = 503) {
  const origin = { requests: 0 };
  const base = await desk.serve((_request, response) => {
    if (++origin.requests <= failures) response.writeHead(status, { 'retry-after': '600' }).end();
    else response.writeHead(200, { etag: '"v"', 'content-length': 2 }).end('ok');
  });
  return Object.assign(origin, { url: `${base}/file` });
}

test('fetch and run try again after a failure that is worth it, if they are asked to', async () => {
  const desk = await newDesk();
  const { url } = await flakyOrigin(desk, 3);
  expect(await desk.fetch(url)).toMatchObject({ status: 75 });
  const again = expect.stringContaining('trying again');
  expect(await desk.fetch('--retry', '1m', url)).toMatchObject({ status: 0, stderr: again });
  const other = await flakyOrigin(desk, 1);
  const ran = await desk.run('--retry', '1m', `${other.url}#other`, '--', 'cat', 'other');
  expect(ran).toMatchObject({ status: 0, stdout: 'ok', stderr: again });
});

test('the retries end with their time, and a final failure has none', async () => {
  const desk = await newDesk();
  const down = await flakyOrigin(desk, Infinity);
  expect(await desk.fetch('--retry', '700ms', down.url)).toMatchObject({ status: 75 });
  const gone = await flakyOrigin(desk, Infinity, 404);
  expect(await desk.fetch('--retry', '1h', gone.url)).toMatchObject({
    status: 66,
    stderr: expect.not.stringContaining('trying again'),
  });
});
