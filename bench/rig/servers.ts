/**
 * Real Ceph and real HDFS as origins, started by the tests' scripts.
 *
 * What they sent is read from their host's network card, so it includes headers, probes and repeated packets.
 */
import { randomUUID } from 'node:crypto';
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import type { Host } from './host.ts';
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
  await server.curl(...signed, '--request', 'PUT', `${endpoint}/bench`);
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
      await server.curl(...signed, '--header', 'x-amz-acl: public-read', '--upload-file', path, url);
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
      const call = `http://${host.address}:${HDFS.httpPort}/webhdfs/v1/${name}?user.name=${HDFS.user}&op=`;
      await server.curl('--upload-file', path, `${call}CREATE`);
      const uri = `hdfs://${host.address}:${HDFS.rpcPort}/${name}`;
      return { url: `${call}OPEN`, uri, bytesSent: await server.countFromNow() };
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

  async function bytesOnWire(): Promise<number> {
    // Eight counters of what was received come first.
    return Number(/eth0:(?:\s*\d+\s){8}\s*(\d+)/.exec(await readFile(`/proc/${server.pid}/net/dev`, 'utf8'))?.[1]);
  }
  return {
    stateDir,
    /** From the server's own host, so that the link carries none of it. */
    curl: (...args: string[]) => run(scope, [...host.enter, ...CURL, ...args]),
    async countFromNow() {
      const before = await bytesOnWire();
      return async () => (await bytesOnWire()) - before;
    },
  };
}
