/** Plain downloads from the origin: one is the floor, and one on every node is what Hadoop does. */
import { join } from 'node:path';
import { checkCopies } from '../rig/data.ts';
import { warmFreeMemory } from '../rig/memory.ts';
import { CURL } from '../rig/origin.ts';
import { atGate, race, slowestSeconds } from '../rig/race.ts';
import type { Scope } from '../rig/scope.ts';
import type { Outcome, Stage } from '../rig/stage.ts';

export interface Downloads extends Outcome {
  paths: string[];
}

export function curlOnOneNode(scope: Scope, stage: Stage): Promise<Downloads> {
  return curlOnEveryNode(scope, { ...stage, hosts: stage.hosts.slice(0, 1) });
}

export async function curlOnEveryNode(scope: Scope, stage: Stage): Promise<Downloads> {
  const { hosts, origin, file } = stage;
  const { url, bytesSent } = await origin.publish(file.path);
  const directory = await scope.directory();
  const pathOn = ({ address }: { address: string }) => join(directory, address);
  const curl = [...CURL, url, '--output'];
  const runners = await Promise.all(hosts.map((host) => atGate(scope, host, [...curl, pathOn(host)])));
  await warmFreeMemory(scope, stage, hosts.length);
  const seconds = slowestSeconds(await race(scope, runners));
  const paths = hosts.map(pathOn);
  await checkCopies(scope, file, paths);
  return { seconds, originBytes: await bytesSent(), paths };
}
