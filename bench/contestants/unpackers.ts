/** The system's own unpackers, from a local archive into an empty directory. */
import { type Archive, checkTrees } from '../rig/archives.ts';
import { atGate, race, slowestSeconds } from '../rig/race.ts';
import type { Scope } from '../rig/scope.ts';
import type { Outcome, Stage } from '../rig/stage.ts';

export function untar(scope: Scope, stage: Stage<Archive>): Promise<Outcome> {
  return unpack(scope, stage, ['tar', '-xf', stage.file.path, '-C']);
}

export function unzip(scope: Scope, stage: Stage<Archive>): Promise<Outcome> {
  return unpack(scope, stage, ['unzip', '-q', stage.file.path, '-d']);
}

async function unpack(scope: Scope, { hosts, file }: Stage<Archive>, command: string[]): Promise<Outcome> {
  const places = await Promise.all(hosts.map(async (host) => ({ host, directory: await scope.directory() })));
  const runners = await Promise.all(places.map(({ host, directory }) => atGate(scope, host, [...command, directory])));
  const seconds = slowestSeconds(await race(scope, runners));
  const directories = places.map(({ directory }) => directory);
  await checkTrees(scope, file, directories);
  return { seconds, originBytes: file.sizeBytes };
}
