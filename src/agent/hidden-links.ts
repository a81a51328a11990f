/** Links in directories that a shared agent may not enter. They count as in use until their user finds them gone. */
import { access, constants, stat } from 'node:fs/promises';
import { dirname } from 'node:path';
import type { HiddenLink } from '../model/api.ts';
import { hasCode } from '../model/errors.ts';
import { fileIdOf } from '../model/file-id.ts';
import type { Store } from '../store/store.ts';

export async function hiddenLinksOf(uid: number, store: Store): Promise<{ links: HiddenLink[] }> {
  const gates = new Map<string, Pick<HiddenLink, 'gate' | 'gateId'> | undefined>();
  const links: HiddenLink[] = [];
  for (const { path, target, ticket } of store.leases.linksOf(uid)) {
    const directory = dirname(path);
    if (!gates.has(directory)) gates.set(directory, (await isClosed(directory)) ? await gateOf(directory) : undefined);
    const gate = gates.get(directory);
    if (gate) links.push({ path, target, ticket, ...gate });
  }
  return { links };
}

export function forgetLinks(links: readonly Omit<HiddenLink, 'gate' | 'gateId'>[], store: Store): object {
  for (const { path, target, ticket } of links) store.leases.forgetLink(path, target, ticket);
  return {};
}

function isClosed(directory: string): Promise<boolean> {
  return access(directory, constants.X_OK).then(
    () => false,
    (error) => hasCode(error, 'EACCES'),
  );
}

/** The last directory on the way that the agent can see. A client in a container would see another, and must not judge. */
async function gateOf(path: string): Promise<Pick<HiddenLink, 'gate' | 'gateId'>> {
  try {
    return { gate: path, gateId: fileIdOf(await stat(path, { bigint: true })) };
  } catch (error) {
    if (path === '/') throw error;
    return gateOf(dirname(path));
  }
}
