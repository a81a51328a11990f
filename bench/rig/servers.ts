/**
 * Real Ceph and real HDFS as origins, started by the tests' scripts.
 *
 * What they sent is read from their host's network card, so it includes headers, probes and repeated packets.
 */
import { randomUUID } from 'node:crypto';
import { readdir, stat } from 'node:fs/promises';
import { join, relative } from 'node:path';
import { fileURLToPath } from 'node:url';
import type { Host } from './host.ts';
import { bytesOnWire } from './network.ts';
import { CURL, type Origin } from './origin.ts';
import { Child, OWN_PROCESSES, run } from './process.ts';
import type { Scope } from './scope.ts';

const SCRIPTS = fileURLToPath(new URL('../../test/servers', import.meta.url));
const S3 = { port: 7480, region: 'us-east-1', key: 'owner', secret: 'hush-owner' };
const HDFS = { rpcPort: 8020, httpPort: 50070, user: 'root' };

export async function startCeph(scope: Scope, host: Host): Promise<Origin> {
  const server = await serve(scope, host, 's3');
  const endpoint = `http://${host.address}:${S3.port}`;
  const signed = [
    ...['--aws-sigv4', `aws:amz:${S3.region}:s3`, '--user', `${S3.key}:${S3.secret}`],
    ...['--header', 'x-amz-content-sha256: UNSIGNED-PAYLOAD'],
  ];
  await server.curl([...signed, '--request', 'PUT', `${endpoint}/bench`]);
  return {
    env: {
      AWS_ENDPOINT_URL: endpoint,
      AWS_REGION: S3.region,
      AWS_ACCESS_KEY_ID: S3.key,
      AWS_SECRET_ACCESS_KEY: S3.secret,
      AWS_CONFIG_FILE: '/dev/null',
      AWS_SHARED_CREDENTIALS_FILE: '/dev/null',
      AWS_EC2_METADATA_DISABLED: 'true',
    },
    async publish(path) {
      const name = `bench/${randomUUID()}`;
      const url = `${endpoint}/${name}`;
      await server.upload(path, (suffix) => url + suffix, ...signed, '--header', 'x-amz-acl: public-read');
      return { url, uri: `s3://${name}`, bytesSent: await server.countFromNow() };
    },
  };
}

export async function startHdfs(scope: Scope, host: Host): Promise<Origin> {
  const server = await serve(scope, host, 'hdfs');
  return {
    env: { HADOOP_CONF_DIR: join(server.stateDir, 'conf'), HADOOP_USER_NAME: HDFS.user },
    async publish(path) {
      const name = randomUUID();
      const call = (op: string, suffix = '') =>
        `http://${host.address}:${HDFS.httpPort}/webhdfs/v1/${name}${suffix}?user.name=${HDFS.user}&op=${op}`;
      await server.upload(path, (suffix) => call('CREATE', suffix));
      const uri = `hdfs://${host.address}:${HDFS.rpcPort}/${name}`;
      return { url: call('OPEN'), uri, bytesSent: await server.countFromNow() };
    },
  };
}

async function serve(scope: Scope, host: Host, kind: 's3' | 'hdfs') {
  // The host has no route to the package registries.
  await run(scope, [join(SCRIPTS, 'install.sh'), kind]);
  const stateDir = await scope.directory();
  const command = [join(SCRIPTS, 'serve.sh'), kind, stateDir, host.address];
  const server = new Child(scope, [...host.enter, ...OWN_PROCESSES, ...command]);
  await server.nextLine();

  // From the server's own host, so that the link carries none of it.
  const curl = (args: string[], input?: string) => run(scope, [...host.enter, ...CURL, ...args], input);
  return {
    stateDir,
    curl,
    /** A file, or each file of a directory. `urlOf` is given what its path adds to `path`. */
    async upload(path: string, urlOf: (suffix: string) => string, ...args: string[]) {
      const lines = (await suffixesOf(path)).map(
        (suffix) => `upload-file "${path}${suffix}"\nurl "${urlOf(suffix)}"\n`,
      );
      await curl([...args, '--parallel', '--parallel-max', '8', '--config', '-'], lines.join(''));
    },
    async countFromNow() {
      const before = await bytesOnWire(server.pid);
      return async () => (await bytesOnWire(server.pid)) - before;
    },
  };
}

async function suffixesOf(path: string): Promise<string[]> {
  if ((await stat(path)).isFile()) return [''];
  const files = (await readdir(path, { recursive: true, withFileTypes: true })).filter((entry) => entry.isFile());
  return files.map(({ parentPath, name }) => `/${relative(path, join(parentPath, name))}`);
}
