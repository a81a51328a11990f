/** Exceptions are injected by a script that Node loads before the agent, and that acts on SIGWINCH. */
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { cluster, directoryOf, eventually } from './rig.ts';

async function agentThat(action) {
  const [node] = await cluster(1);
  const script = join(
    await directoryOf({ 'inject.cjs': `process.once('SIGWINCH', () => { ${action} });` }),
    'inject.cjs',
  );
  await node.kill();
  node.options = { env: { NODE_OPTIONS: `--require ${script}` } };
  await node.start();
  node.agent.kill('SIGWINCH');
  const logged = () => node.agent.stderr.match(/^.*injected.*$/gm)?.map((line) => JSON.parse(line)) ?? [];
  return { node, logged };
}

test('an exception that nothing catches is logged as JSON, and ends the agent as a bug', async () => {
  const { node, logged } = await agentThat("throw new Error('injected')");
  expect((await node.agent.exited).status).toBe(70);
  expect(logged()).toMatchObject([{ level: 'fatal', err: { stack: expect.stringContaining('inject.cjs') } }]);
});

test('a promise that fails with nobody waiting is logged, and the agent goes on', async () => {
  const { node, logged } = await agentThat("Promise.reject(new Error('injected'))");
  await eventually(logged).toMatchObject([{ level: 'error' }]);
  expect(await node.cli('status')).toMatchObject({ status: 0 });
});

test("an exception in one of the control plane's timers is logged, and the agent goes on", async () => {
  // Only a heartbeat picks the neighbours to watch.
  const { node, logged } = await agentThat(`
    const { filter } = Array.prototype;
    Array.prototype.filter = function (...args) {
      if (!new Error().stack.includes('toWatch')) return filter.apply(this, args);
      Array.prototype.filter = filter;
      throw new Error('injected');
    };`);
  await eventually(logged).toMatchObject([{ level: 'error', msg: expect.stringContaining('a timer') }]);
  expect(await node.cli('status')).toMatchObject({ status: 0 });
});
