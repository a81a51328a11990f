import { expect, test } from 'vitest';
import { useWorkspaces } from '../cli/rig.ts';

const newWorkspace = useWorkspaces();

/** This origin answers its first `failures` requests with a Retry-After that is too long to wait for. */
async function flakyOrigin(workspace, failures, status = 503) {
  const origin = { requests: 0 };
  const base = await workspace.serve((_request, response) => {
    if (++origin.requests <= failures) response.writeHead(status, { 'retry-after': '600' }).end();
    else response.writeHead(200, { etag: '"v"', 'content-length': 2 }).end('ok');
  });
  return Object.assign(origin, { url: `${base}/file` });
}

test('fetch and run try again after a retryable failure, if they are asked to', async () => {
  const workspace = await newWorkspace();
  const { url } = await flakyOrigin(workspace, 3);
  expect(await workspace.fetch(url)).toMatchObject({ status: 75 });
  const again = expect.stringContaining('trying again');
  expect(await workspace.fetch('--retry', '1m', url)).toMatchObject({ status: 0, stderr: again });
  const other = await flakyOrigin(workspace, 1);
  const ran = await workspace.run('--retry', '1m', `${other.url}#other`, '--', 'cat', 'other');
  expect(ran).toMatchObject({ status: 0, stdout: 'ok', stderr: again });
});

test('retries stop at their time limit, and a permanent failure is not retried', async () => {
  const workspace = await newWorkspace();
  const down = await flakyOrigin(workspace, Infinity);
  expect(await workspace.fetch('--retry', '700ms', down.url)).toMatchObject({ status: 75 });
  const gone = await flakyOrigin(workspace, Infinity, 404);
  expect(await workspace.fetch('--retry', '1h', gone.url)).toMatchObject({
    status: 66,
    stderr: expect.not.stringContaining('trying again'),
  });
});
