/** Prepares for a run's command: places its resources, keeps them from eviction, and works out its environment. */
import { join, resolve } from 'node:path';
import { closeInheritedDescriptors } from '../../os/descriptors.ts';
import type { ProcessId } from '../../os/process-id.ts';
import { withAgent } from '../connection/session.ts';
import { type FetchOptions, prepareFetch } from '../fetch-and-place.ts';
import { copyForRun } from '../task-directory/copies.ts';
import { linkForRun } from '../task-directory/links.ts';
import { type Placed, uniqueName } from '../task-directory/placing.ts';
import { type Environment, environmentFor, environmentOf } from './environment.ts';
import { endRun, leaseRequestFor, type RunState } from './run-state.ts';

export interface Task {
  readonly dir: string;
  readonly resources: readonly Placed[];
  readonly environment: Environment;
  readonly state: RunState;
}

/** The resources are held for as long as `owner` lives, and the environment is based on its own. */
export async function prepareRun(options: FetchOptions, owner: ProcessId): Promise<Task> {
  const { directory, isEmpty, askAgent, takeLease } = prepareFetch(options, owner);
  const dir = directory.path;
  const inherited = environmentOf(owner.pid);
  if (isEmpty) {
    // This needs no agent, and no right to write in the directory.
    const environment = environmentFor(inherited, dir, [], join(import.meta.dirname, 'no-resources.json'));
    return { dir, resources: [], environment, state: { owner, dir } };
  }
  // This cannot be done earlier, since a lock file may have been passed as a descriptor.
  closeInheritedDescriptors(owner.pid);

  return withAgent(options, async (session) => {
    const { call, connection } = session;
    const placement = await askAgent(session);
    const { resources } = placement;
    const marker = await (options.copy ? copyForRun : linkForRun)(placement, owner);
    const needsLease = !placement.watchesProcess && !options.copy;
    const lease = needsLease ? { socket: resolve(connection.path), name: `run ${uniqueName()}` } : undefined;
    try {
      const environment = environmentFor(inherited, dir, resources, marker);
      await takeLease(call, placement);
      if (lease) await call('/v1/lease', leaseRequestFor(lease, resources));
      return { dir, resources, environment, state: { owner, dir, marker, lease } };
    } catch (error) {
      await endRun({ owner, dir, marker }).catch(() => {});
      throw error;
    }
  });
}
