import { randomBytes } from 'node:crypto';
import { readFileSync, writeFileSync } from 'node:fs';
import { beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { eventually } from '../cli/rig.ts';
import { fakeHttp, fakeS3 } from '../origin/fakes.ts';
import { User } from './rig.ts';

const root = new User('root');
let alice;

beforeAll(async () => {
  await root.sh(
    `mkdir /srv/package /srv/bin; cd /run/machine/checkout; cp -r bin dist package.json /srv/package
    chmod -R a+rX /srv; ln -s /srv/package/bin/dcache-p2p.cjs /srv/bin/dcache-p2p
    dcache-p2p keygen /srv/root.key; install -o alice -m 600 /srv/root.key /srv/alice.key
    systemctl start user@$(id -u alice)`,
  );
  alice = new User('alice');
  alice.env.XDG_RUNTIME_DIR = `/run/user/${alice.uid}`;
});

/** A service of its own for each test, under root's or alice's manager. */
function serviceOf(manager, name) {
  const [user, scope] = manager === 'system' ? [root, ''] : [alice, '--user'];
  const socket = `${user.env.XDG_RUNTIME_DIR ?? '/run'}/${name}/agent.sock`;
  const show = (property) => user.sh(`systemctl ${scope} show --value -p ${property} ${name}`);
  return {
    user,
    socket,
    show,
    key: `/srv/${user.name}.key`,
    start: `dcache-p2p service start ${scope} --unit ${name}`,
    stop: `dcache-p2p service stop ${scope} --unit ${name}`,
    unit: `dcache-p2p service unit ${scope} --unit ${name}`,
    systemctl: `systemctl ${scope}`,
    client: (words) => user.json(`DCACHE_P2P_SOCKET=${socket} dcache-p2p ${words} --json`),
    proc: async (file) => readFileSync(`/proc/${await show('MainPID')}/${file}`, 'utf8').split('\0'),
  };
}

describe.each([
  ['system', 7400],
  ['user', 7500],
])("under the %s's manager", (manager, port) => {
  test('two agents serve a fetch, and one that is killed comes back with its cache and leases', async () => {
    const origin = await fakeHttp();
    const [linked, leased] = [randomBytes(3_000_000), randomBytes(1000)];
    await Promise.all([origin.put('linked', linked), origin.put('leased', leased), origin.put('loose', 'loose')]);
    const [one, two] = [serviceOf(manager, 'one'), serviceOf(manager, 'two')];
    const { user } = one;
    const cluster = `--key-file ${one.key} --peers 127.0.0.1:${port} --replicas 1`;
    await user.sh(`${one.start} ${cluster} --listen 127.0.0.1:${port}`);
    await user.sh(`${two.start} ${cluster} --listen 127.0.0.1:${port + 2}`);
    await one.client(`fetch ${origin.uri('linked')} --dir one`);
    const fetch = () => two.client(`fetch ${origin.uri('linked')} --dir two`);
    expect((await fetch()).resources[0].source).toBe('peers');
    await two.client(`fetch ${origin.uri('leased')} ${origin.uri('loose')} --dir gone`);
    await two.client(`fetch ${origin.uri('leased')} --dir gone --lease job`);

    const pid = await two.show('MainPID');
    await user.sh(`rm -r gone; kill -KILL ${pid}`);
    await eventually(async () => expect(await two.show('NRestarts')).toBe('1'));
    const { purged, kept } = await two.client('purge');
    expect(await two.show('MainPID')).not.toBe(pid);
    expect(purged.flatMap(({ uris }) => uris)).toEqual([origin.uri('loose')]);
    expect(kept.flatMap(({ uris }) => uris).sort()).toEqual([origin.uri('leased'), origin.uri('linked')]);
    expect((await fetch()).resources[0].source).toBe('cache');
    expect(readFileSync(`${user.home}/two/linked`).equals(linked)).toBe(true);
    expect(origin.wire.sentBytes).toBeLessThan(linked.length * 1.1);
    await eventually(async () => expect((await two.client('status')).memberCount).toBe(2));

    expect(await user.attempt(two.start)).toMatchObject({ status: 73, stderr: expect.stringContaining('running') });
    expect(await user.json(`${one.stop} --json`)).toMatchObject({ stopped: true });
    expect(await user.json(`${one.stop} --json`)).toMatchObject({ stopped: false });
    await user.sh(two.stop);
    expect(await two.show('LoadState')).toBe('not-found');
  });

  test("a failed start gives the agent's own message and status, and leaves the name free", async () => {
    const service = serviceOf(manager, 'failing');
    const { user } = service;
    const failure = await user.attempt(`${service.start} --peers node1 --json`);
    expect(failure).toMatchObject({ status: 78, stderr: expect.stringContaining('--peers needs --key-file') });
    expect(JSON.parse(failure.stdout).error.code).toBe('CONFIG');
    expect(await service.show('LoadState')).toBe('not-found');
    expect((await user.attempt(`${service.start} --key-file missing`)).stderr).toContain(`${user.home}/missing`);
    const crash = await user.attempt(`echo NODE_OPTIONS=--bad > crash; ${service.start} --environment-file crash`);
    expect(crash).toMatchObject({ status: 78, stderr: expect.stringMatching(/status=9.*journalctl/) });
    await user.sh(`${service.start}; ${service.stop}`);
  });

  test.each(['start', 'unit'])('odd relative paths reach the agent as typed, through %s', async (how) => {
    const service = serviceOf(manager, `odd-${how}`);
    const { user } = service;
    const odd = `${how} %h %% $HOME \${HOME} $$ 'b' ; é [x]*`;
    const [key, secrets] = [`${odd} "c" \\n.key`, `${odd} "c" \\n.env`];
    const [cache, socket] = [`${odd} "c" \\n/cache`, `${odd}.run/"c" \\n \\\n\t\x7f/agent.sock`];
    const options = `--key-file "$1" --environment-file "$2" --cache-dir "$3" --socket "$4" --listen 127.0.0.1:${port + 4}`;
    const path = `${manager === 'system' ? '/etc' : '/home/alice/.config'}/systemd/${manager}/odd-unit.service`;
    const permanent = `${service.unit} ${options} | install -D -m 644 /dev/stdin ${path}
      ${service.systemctl} daemon-reload; ${service.systemctl} start odd-unit`;
    const prepare = `cp ${service.key} "$1"; echo MARK=here > "$2"; mkdir "\${4%%/*}"`;
    await user.sh(
      `${prepare}; export DCACHE_P2P_QUOTA=3MiB; ${how === 'unit' ? permanent : `${service.start} ${options}`}`,
      ...[key, secrets, cache, socket],
    );
    // A reload makes systemd read the unit again.
    for (const then of [':', `${service.systemctl} daemon-reload; ${service.systemctl} restart odd-${how}`]) {
      await user.sh(then);
      expect(await user.json('dcache-p2p status --json --socket "$1"', socket)).toMatchObject({
        address: `127.0.0.1:${port + 4}`,
        cache: { dir: `${user.home}/${cache}`, quotaBytes: 3 * 2 ** 20 },
      });
      expect(await service.proc('environ')).toContain('MARK=here');
    }
    await user.sh(service.stop);
  });

  test('the agent sees links and runs wherever they are, and reads local files', async () => {
    const service = serviceOf(manager, 'seeing');
    const { user } = service;
    await user.sh(service.start);
    const places = ['/tmp', '/var/tmp', '/dev/shm', user.home, `/run/user/${alice.uid}`];
    const dirs = (await user.sh('for place; do mktemp -d -p "$place"; done', ...places)).split('\n');
    for (const dir of dirs) {
      await user.sh(`echo ${dir} > ${dir}/source`);
      await service.client(`fetch ${dir}/source#link --dir ${dir}`);
    }
    const run = `echo run > r; export DCACHE_P2P_SOCKET=${service.socket}; dcache-p2p run r#link --`;
    expect((await user.json(`${run} sh -c 'rm link; dcache-p2p purge --json'`)).kept).toHaveLength(dirs.length + 1);
    await user.sh('rm -r "$@"', ...dirs);
    expect((await service.client('purge')).purged).toHaveLength(dirs.length + 1);
    await user.sh(service.stop);
  });

  test('a reload reads the peers again, and bad configuration is not retried', async () => {
    const [seed, late] = [serviceOf(manager, 'seed'), serviceOf(manager, 'late')];
    const { user } = seed;
    const config = `key-file = "${late.key}"\nlisten = "127.0.0.1:${port + 8}"\n`;
    writeFileSync(`${user.home}/late.toml`, config, { mode: 0o644 });
    await user.sh(`${seed.start} --key-file ${seed.key} --listen 127.0.0.1:${port + 6}`);
    await user.sh(`${late.start} --config late.toml`);
    writeFileSync(`${user.home}/late.toml`, `${config}peers = ["127.0.0.1:${port + 6}"]`);
    expect(await late.show('NeedDaemonReload')).toBe('no');
    await user.sh(`${late.systemctl} daemon-reload; ${late.systemctl} reload late`);
    await eventually(async () => expect((await seed.client('status')).memberCount).toBe(2));
    expect(await late.show('NRestarts')).toBe('0');

    writeFileSync(`${user.home}/late.toml`, 'qouta = 1');
    await user.sh(`kill -KILL ${await late.show('MainPID')}`);
    await eventually(async () => expect(await late.show('ActiveState')).toBe('failed'));
    expect(await late.show('ExecMainStatus')).toBe('78');
    await user.sh(`${late.start}; ${late.stop}; ${seed.stop}`);
  });

  test('systemd-analyze accepts the unit', async () => {
    const service = serviceOf(manager, 'checked');
    const options = manager === 'system' ? '--run-as bob --share-group lab --allow /srv --cache-dir /srv/c' : '';
    await service.user.sh(`${service.unit} --key-file ${service.key} ${options} > checked.service`);
    const verify = `systemd-analyze --${manager} verify --recursive-errors=no ./checked.service`;
    expect(await service.user.attempt(verify)).toEqual({ status: 0, stdout: '', stderr: '' });
    if (manager === 'system') await root.sh('systemd-analyze security --offline=true --threshold=30 checked.service');
  });
});

test("the systemd recipe gives a shared agent whose secrets are only in root's files", async () => {
  const origin = await fakeS3();
  await origin.put('model.bin', 'weights');
  const page = readFileSync('docs/operating.md', 'utf8');
  const section = page.slice(page.indexOf('\n## systemd'), page.indexOf('\n### Without root'));
  const recipe = [...section.matchAll(/```sh\n(.*?)```/gs)].map(([, script]) => script).join('');
  await root.sh(`echo 127.0.0.1 node1 node2 >> /etc/hosts; ${recipe}`);
  const settings = { ...origin.env, AWS_EC2_METADATA_DISABLED: true };
  await root.sh(
    'printf "%s\\n" "$@" > /etc/dcache-p2p/environment; systemctl restart dcache-p2p',
    ...Object.entries(settings).map((pair) => pair.join('=')),
  );

  const bob = new User('bob');
  expect(await bob.sh('dcache-p2p fetch s3://bucket/model.bin >/dev/null; cat model.bin')).toBe('weights');
  const target = await bob.sh('readlink model.bin');
  const carol = new User('carol');
  expect((await carol.attempt('dcache-p2p status')).status).toBe(77);
  expect((await carol.attempt('cat "$1"', target)).stderr).toContain('Permission denied');
  const visible = await bob.sh('cat /etc/systemd/system/dcache-p2p.service; ps -e -ww -o user:20,args');
  expect(visible).toMatch(/^dcache-p2p +\S+node .* agent/m);
  expect(visible + (await root.sh('systemctl show dcache-p2p'))).not.toContain(origin.env.AWS_SECRET_ACCESS_KEY);
  for (const file of ['environment', 'cluster.key'])
    expect((await bob.attempt(`cat /etc/dcache-p2p/${file}`)).stderr).toContain('Permission denied');

  await root.sh('systemctl restart dcache-p2p');
  expect((await bob.json('dcache-p2p fetch s3://bucket/model.bin --json')).resources[0].source).toBe('cache');
  expect((await root.attempt('dcache-p2p service start')).stderr).toContain('is a permanent unit');
  await root.sh('dcache-p2p service stop; rm -r /etc/dcache-p2p');
});

test("a system service's user gets a new cache directory, and can write nowhere else", async () => {
  const service = serviceOf('system', 'confined');
  await root.sh(`install -d -o bob /srv/bobs; ${service.start} --run-as bob --cache-dir /srv/new/cache`);
  const touch = `nsenter --mount --target ${await service.show('MainPID')} --setuid $(id -u bob) touch`;
  await root.sh(`${touch} /srv/new/cache/file; ! ${touch} /srv/bobs/file 2> why; grep Read-only why; ${service.stop}`);
  const unknown = await root.attempt(`${service.start} --run-as nobody-of-that-name`);
  expect(unknown).toMatchObject({ status: 78, stderr: expect.stringContaining('217/USER') });
});

test('clients wait for a system service that has only flags while it restarts', async () => {
  await root.sh('rm -f /etc/systemd/system/dcache-p2p.service; systemctl daemon-reload');
  await root.sh('dcache-p2p service start --quota 3MiB');
  const { pid } = await root.json('dcache-p2p status --json');
  const after = await root.json(`kill -KILL ${pid}; dcache-p2p status --json`);
  expect(after.pid).not.toBe(pid);
  expect(after.cache).toMatchObject({ dir: '/var/cache/dcache-p2p', quotaBytes: 3 * 2 ** 20 });
  await root.sh('dcache-p2p service stop; test ! -e /run/dcache-p2p');
});

test("a user's service is found with no runtime directory, and waited for while it restarts", async () => {
  await alice.sh('dcache-p2p service start --user --quota 3MiB');
  // Her manager has her real home, and the rig's scripts have another.
  const status = 'env -u XDG_RUNTIME_DIR HOME=/home/alice dcache-p2p status --json';
  const { pid } = await alice.json(status);
  const after = await alice.json(`kill -KILL ${pid}; ${status}`);
  expect(after.pid).not.toBe(pid);
  expect(after.cache.quotaBytes).toBe(3 * 2 ** 20);
  await alice.sh('dcache-p2p service stop --user');
});

test('a service that systemctl has stopped starts again with new options, and the next stop removes its unit', async () => {
  const service = serviceOf('system', 'again');
  await root.sh(`${service.start} --quota 3MiB; systemctl stop again; ${service.start} --quota 4MiB`);
  expect((await service.client('status')).cache.quotaBytes).toBe(4 * 2 ** 20);
  await root.sh(`${service.stop}; test ! -e /run/systemd/system/again.service`);
});

test('a unit that systemd cannot load leaves its name free', async () => {
  const service = serviceOf('system', 'unloadable');
  expect((await root.attempt(`${service.start} --run-as 65535`)).stderr).toContain('bad unit file setting');
  await root.sh(`${service.start}; ${service.stop}`);
});

test("somebody else's runtime unit is neither replaced nor removed", async () => {
  const service = serviceOf('system', 'foreign');
  const path = '/run/systemd/system/foreign.service';
  await root.sh(`${service.unit} > ${path}; systemctl daemon-reload`);
  expect((await root.attempt(service.start)).status).toBe(73);
  await root.sh(`${service.stop}; rm ${path}`);
});

test("a user who asks for the system's service is told about --user", async () => {
  const refusal = await alice.attempt('dcache-p2p service start --unit refused');
  expect(refusal).toMatchObject({ status: 77, stderr: expect.stringContaining('--user') });
});

test.each([
  ['--key-file', 'key\nExecStart=/bin/false'],
  ['--environment-file', 'secrets\\'],
  ['--run-as', 'bob\nUser=root'],
  ['--share-group', 'lab wheel', '--allow', '/data'],
  ['--unit', '../other'],
])('a value of %s that a unit cannot express is refused', async (...options) => {
  expect(await root.attempt('dcache-p2p service unit "$@"', ...options)).toMatchObject({ status: 64, stdout: '' });
});

test('an agent whose key systemd has lost does not run alone', async () => {
  const service = serviceOf('system', 'keyless');
  onTestFinished(() => root.sh('mount --make-rshared /'));
  const failure = await root.attempt(`mount --make-rprivate /; ${service.start} --key-file ${service.key}`);
  expect(failure).toMatchObject({ status: 78, stderr: expect.stringContaining('keyless.service/cluster-key') });
});
