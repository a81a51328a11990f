/** Makes all ready for a run's command: its resources, their hold on the cache, and its environment. */
import { join, resolve } from 'node:path';
import type { ProcessId } from '../../os/process-id.ts';
import { withAgent } from '../connection/session.ts';
import { type FetchOptions, prepareFetch } from '../fetch.ts';
import { type Placed, uniqueName } from '../task-directory/placing.ts';
import { type Environment, environmentFor, environmentOf } from './environment.ts';
import { giveUp, type Holdings, leaseRequestFor } from './run-leases.ts';
import { closeInheritedDescriptors, loadSpawn } from './watcher.ts';

export interface Task {
  readonly dir: string;
  readonly resources: readonly Placed[];
  readonly environment: Environment;
  readonly holdings: Holdings;
}

/** The resources are held for as long as `owner` lives, and the environment is based on its own. */
export async function prepareRun(options: FetchOptions, owner: ProcessId): Promise<Task> {
  const { directory, isEmpty, ask, takeLease } = prepareFetch(options, owner);
  const dir = directory.path;
  const inherited = environmentOf(owner.pid);
  if (isEmpty) {
    // This needs no agent, and no right to write in the directory.
    const environment = environmentFor(inherited, dir, [], join(import.meta.dirname, 'no-resources.json'));
    return { dir, resources: [], environment, holdings: { owner, dir } };
  }
  // Not before now, since a lock file may have come on one.
  closeInheritedDescriptors(owner.pid);

  return withAgent(options, async ({ call, connection, signal }) => {
    const asking = ask(call);
    loadSpawn(); // This takes no time while the agent is at work.
    const delivery = await asking;
    const { resources } = delivery;
    const notice = await (options.copy
      ? directory.enterWithCopies(delivery, owner, signal)
      : directory.enter(delivery, owner, signal));
    const needsLease = !delivery.watchesProcess && !options.copy;
    const lease = needsLease ? { socket: resolve(connection.path), name: `run ${uniqueName()}` } : undefined;
    try {
      const environment = environmentFor(inherited, dir, resources, notice);
      await takeLease(call, delivery);
      const cids = resources.map(({ cid }) => cid);
      if (lease) await call('/v1/lease', leaseRequestFor(lease, cids));
      return { dir, resources, environment, holdings: { owner, dir, notice, lease } };
    } catch (error) {
      await giveUp({ owner, dir, notice }).catch(() => {});
      throw error;
    }
  });
}
