/** Links in directories that a shared agent may not enter. They count as in use until their user finds them gone. */
import { dirname } from 'node:path';
import { hasCode } from '../../api/errors.ts';
import type { HiddenLink } from '../../api/socket-api.ts';
import type { TaskPaths } from '../../store/retention/task-paths.ts';
import type { Store } from '../../store/store.ts';

type Gate = Pick<HiddenLink, 'gate' | 'gateId'>;

export async function hiddenLinksOf(uid: number, { leases }: Store): Promise<{ links: HiddenLink[] }> {
  const { taskPaths } = leases;
  const gates = new Map<string, Gate | undefined>();
  const links: HiddenLink[] = [];
  for (const { path, target, ticket } of leases.linksOf(uid)) {
    const directory = dirname(path);
    if (!gates.has(directory)) {
      const failure = await taskPaths.readlink(path).catch((error) => error);
      gates.set(directory, hasCode(failure, 'EACCES') ? await gateOf(directory, taskPaths) : undefined);
    }
    const gate = gates.get(directory);
    if (gate) links.push({ path, target, ticket, ...gate });
  }
  return { links };
}

export function forgetLinks(links: readonly Omit<HiddenLink, 'gate' | 'gateId'>[], store: Store): object {
  for (const { path, target, ticket } of links) store.leases.forgetLink(path, target, ticket);
  return {};
}

/**
 * Finds the deepest ancestor that the agent can see. A client that sees another directory there, as in a container,
 * must not report the link as gone.
 */
async function gateOf(path: string, taskPaths: TaskPaths): Promise<Gate | undefined> {
  try {
    return { gate: path, gateId: await taskPaths.fileId(path) };
  } catch (error) {
    if (hasCode(error, 'TIMEOUT')) return undefined;
    if (path === '/') throw error;
    return gateOf(dirname(path), taskPaths);
  }
}
