import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:https';
import { expect, onTestFinished, test } from 'vitest';
import { eventually } from '../cli/rig.ts';
import { fakeHdfs, fakeHttp, fakeS3 } from '../origin/fakes.ts';
import { User } from '../systemd/rig.ts';

const { INSTALLS } = process.env;
const root = new User('root');

const userWith = (bin, env = {}) => new User('alice', { PATH: `${bin}:/run/machine/bin:/usr/bin:/bin`, ...env });

/** Holds bin/python, which prints the files that it is given and stop.txt. */
async function environmentArchive() {
  await root.sh(`mkdir -p env/bin; printf '#!/bin/sh\\ncat "$@" stop.txt' > env/bin/python; chmod 755 env/bin/python
    head -c 2M /dev/urandom > env/filler; tar -czf env.tgz -C env .`);
  return readFileSync(`${root.home}/env.tgz`);
}

function examplesOf(page, language) {
  const blocks = readFileSync(page, 'utf8').matchAll(new RegExp(`^\`\`\`${language}\\n(.*?)^\`\`\``, 'gms'));
  return [...blocks].map(([, text]) => text);
}

test.each([
  ['npm pack', 'pack/bin/dcache-p2p', 7410],
  ['a git URL, globally', 'git/bin/dcache-p2p', 7420],
  ['a git URL, in a project', 'project/node_modules/.bin/dcache-p2p', 7430],
  ['the offline archive', 'offline/dcache-p2p/bin/dcache-p2p.cjs', 7440],
])('installed from %s, two agents unpack an archive from one read', async (_, program, port) => {
  const origin = await fakeHttp();
  const archive = await environmentArchive();
  await origin.put('env.tgz', archive);
  const user = userWith('/nonexistent', { DCACHE: `${INSTALLS}/${program}` });
  await user.sh('$DCACHE keygen key');
  const nodes = [port, port + 2];
  for (const node of nodes) {
    const network = `--key-file key --listen 127.0.0.1:${node} --peers 127.0.0.1:${port}`;
    const agent = user.start(`exec $DCACHE agent --cache-dir cache-${node} --socket ${node}.sock ${network}`);
    onTestFinished(() => agent.kill('SIGTERM'));
  }
  const fetch = (node) => `$DCACHE fetch --json --socket ${node}.sock --dir ${node} --archives "$1#env"`;
  const replies = await Promise.all(nodes.map((node) => user.json(fetch(node), origin.uri('env.tgz'))));
  expect(replies.map(({ resources }) => resources[0].source).sort()).toEqual(['origin', 'peers']);
  expect(origin.wire.sentBytes).toBeLessThan(archive.length * 1.1);
  for (const node of nodes) await root.sh(`diff -r env ${user.home}/${node}/env/`);

  const run = `$DCACHE run --socket ${port}.sock --dir run-${port} --archives "$1#env" -- sh -c 'ls env/bin >&3' 3>&1`;
  expect(await user.sh(run, origin.uri('env.tgz'))).toBe('python');
  await eventually(() => expect(readdirSync(`${user.home}/run-${port}`)).toEqual([]));
});

test('an install pulls in nothing, and carries the licences of what it bundles', () => {
  expect(readdirSync(`${INSTALLS}/project/node_modules`).filter((name) => name[0] !== '.')).toEqual(['dcache-p2p']);
  for (const install of ['pack/lib/node_modules', 'git/lib/node_modules', 'offline']) {
    const dist = `${INSTALLS}/${install}/dcache-p2p/dist`;
    expect(readdirSync(`${dist}/..`)).not.toContain('node_modules');
    const scripts = readdirSync(dist).filter((name) => /\.c?js$/.test(name));
    const code = scripts.map((name) => readFileSync(`${dist}/${name}`, 'utf8')).join('\n');
    const bundled = new Set(code.match(/(?<=^ *\/\/ (\S+\/)?node_modules\/)(?!\S*node_modules)(@[^/]+\/)?[^/]+/gm));
    const licences = readFileSync(`${dist}/THIRD-PARTY-LICENSES.txt`, 'utf8');
    expect(bundled).toContain('libp2p');
    expect([...bundled].filter((name) => !licences.includes(`==== ${name} `))).toEqual([]);
    expect(licences).toContain('TERMS AND CONDITIONS FOR USE');
  }
});

test("the library's example compiles in a strict project, and runs with an agent that it starts", async () => {
  const origin = await fakeHttp();
  await origin.put('env.tgz', await environmentArchive());
  const [example] = examplesOf('docs/library.md', 'ts');
  const user = userWith('/nonexistent', { DCACHE_P2P_EXIT_WHEN_IDLE: '5s' });
  await user.sh(`cp -r ${INSTALLS}/project/node_modules .; touch hook.cjs`);
  writeFileSync(`${user.home}/main.mts`, example.replace('https://example.org', origin.base));
  writeFileSync(`${user.home}/wrong.mts`, "import { fetch } from 'dcache-p2p'; fetch({ dir: 1 });");
  const tools = `${INSTALLS}/clone/node_modules`;
  const tsc = `${tools}/.bin/tsc --strict --exactOptionalPropertyTypes --module nodenext --lib es2022 --typeRoots ${tools}/@types --types node`;
  expect((await user.attempt(`${tsc} wrong.mts`)).stdout).toMatch(/^wrong.mts.*'number' is not assignable.*\n$/);
  await user.sh(`${tsc} main.mts`);
  expect(await user.sh('NODE_OPTIONS="--require ./hook.cjs" node main.mjs')).toBe(`${user.home}/task/env cache\n1`);
  expect(await user.sh('node -p "typeof require(\'dcache-p2p\').fetch"')).toBe('function');
  await root.sh(`diff -r env ${user.home}/task/env/`);
});

test("the README's commands run as written, with this machine as every host", async () => {
  const [s3, hdfs] = await Promise.all([fakeS3(), fakeHdfs()]);
  await Promise.all([s3.put('env.tgz', await environmentArchive()), hdfs.put('data/stop.txt', 'stop words')]);
  await root.sh(`echo 127.0.0.1 example.org node1 node2 node3 >> /etc/hosts; cd /srv
    openssl req -x509 -newkey ed25519 -nodes -subj /CN=example.org -keyout tls.key -out tls.crt; chmod 644 tls.crt`);
  const hadoop = { 'fs.defaultFS': 'hdfs://node1:8020', 'dfs.namenode.http-address': new URL(hdfs.base).host };
  const xml = Object.entries(hadoop).map(
    ([name, value]) => `<property><name>${name}</name><value>${value}</value></property>`,
  );
  writeFileSync('/srv/core-site.xml', `<configuration>${xml.join('')}</configuration>`);
  const tls = { key: readFileSync('/srv/tls.key'), cert: readFileSync('/srv/tls.crt') };
  const page = { bytes: Buffer.from('<html>'), etag: '"1"' };
  const site = createServer(tls, (request, response) => s3.wire.sendFile(request, response, page));
  onTestFinished(() => site.close().closeAllConnections());
  site.listen(443, '127.0.0.1');
  const { HOME: _, ...aws } = s3.env;
  const env = { ...aws, ...hdfs.env, HADOOP_CONF_DIR: '/srv', NODE_EXTRA_CA_CERTS: '/srv/tls.crt' };

  const outputs = [];
  const user = userWith(`${INSTALLS}/link/bin`, { ...env, AWS_EC2_METADATA_DISABLED: true });
  await user.sh('echo task > task.py');
  for (const block of examplesOf('README.md', 'sh')) {
    for (const line of block.trim().split('\n')) {
      // CI runs the first two as steps of their own, and run.sh has run the others.
      if (/^npm (start|test|ci|link)\b/.test(line)) continue;
      if (!line.startsWith('dcache-p2p agent ')) {
        outputs.push(await user.sh(line));
        continue;
      }
      const agent = user.start(`exec ${line}`);
      await eventually(() => expect(agent.stderr).toContain('"ready"'));
    }
  }
  expect(outputs).toContain('task\nstop words');
  expect(outputs).toContainEqual(expect.stringMatching(/job\/index\.html$/));
  expect(outputs).toContainEqual(expect.stringMatching(/members +1: .*:7400/));
});
