import { availableParallelism } from 'node:os';
import { join } from 'node:path';
import { Command } from 'commander';
import { expect, onTestFinished, test, vi } from 'vitest';
import { loadConfig } from '../../../src/agent/agent-config.ts';
import { agentOptionsOf, withAgentOptions } from '../../../src/cli/options/agent-options.ts';
import { newKeyFile } from '../../../src/transport/cluster-key.ts';
import { directoryOf } from '../../agent/rig.ts';

async function configOf({ flags = [], env = {}, toml = '' }) {
  const dir = await directoryOf({ key: newKeyFile(), 'config.toml': `key-file = "key"\n${toml}` });
  for (const [name, value] of Object.entries(env)) vi.stubEnv(name, value);
  onTestFinished(() => vi.unstubAllEnvs());
  const command = withAgentOptions(new Command().exitOverride().configureOutput({ writeErr() {} }));
  command.parse(['--config', join(dir, 'config.toml'), ...flags], { from: 'user' });
  return loadConfig(await agentOptionsOf(command), {});
}

test.each([
  { flags: ['--zone', 'EU-West_1.a', '--upload-limit', '50MB/s'] },
  { env: { DCACHE_P2P_ZONE: 'eu-west_1.A\r', DCACHE_P2P_UPLOAD_LIMIT: '50mb' } },
  { toml: 'zone = "Eu-West_1.a"\nupload-limit = 50_000_000' },
])('the zone and the upload limit come from %j', async (given) => {
  expect((await configOf(given)).network).toMatchObject({ zone: 'eu-west_1.a', uploadBytesPerSecond: 50e6 });
});

test.each([
  [{ flags: ['--threads', '12', '--cleartext-blocks'] }, 12, true],
  [{ env: { DCACHE_P2P_THREADS: '0\r', DCACHE_P2P_CLEARTEXT_BLOCKS: 'false' } }, 0, false],
  [{ toml: 'threads = 64\ncleartext-blocks = true' }, 64, true],
  [{}, Math.min(8, availableParallelism()), false],
])('the threads and the cleartext switch come from %j', async (given, threads, isCleartext) => {
  const config = await configOf(given);
  expect([config.threads, config.network.cleartextBlocks ?? false]).toEqual([threads, isCleartext]);
});

test.each([
  ['1000000', 1e6],
  ['8KiB', 8192],
])('a quota of %s is accepted as written', async (quota, quotaBytes) => {
  expect(await configOf({ flags: ['--quota', quota] })).toMatchObject({ quotaBytes });
});

test.each([
  [{ flags: ['--zone', ''] }, "not a zone's name"],
  [{ flags: ['--zone', 'z'.repeat(64)] }, "not a zone's name"],
  [{ env: { DCACHE_P2P_ZONE: 'rack 1' } }, "not a zone's name"],
  [{ flags: ['--threads', '65'] }, 'not a number of threads from 0 to 64'],
  [{ env: { DCACHE_P2P_CLEARTEXT_BLOCKS: 'disabled' } }, 'write true or false'],
  [{ toml: 'threads = 1.5' }, 'line 2: threads:'],
  [{ flags: ['--upload-limit', '50'] }, 'under the lowest limit'],
  [{ toml: 'upload-limit = 0' }, 'line 2: upload-limit: "0" is not a rate above zero'],
  [{ toml: 'quota = 200' }, 'line 2: quota: "200" is missing a unit'],
  [{ flags: ['--quota', '10240'] }, 'missing a unit'],
  [{ env: { DCACHE_P2P_QUOTA: '1.5\r' } }, 'write 1.5GiB'],
])('%j is refused', async (given, cause) => {
  await expect(configOf(given)).rejects.toThrow(cause);
});
