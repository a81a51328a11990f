/** The settings that make an agent serve a Unix group instead of one user. */
import { spawnSync } from 'node:child_process';
import { DcacheError } from '../api/errors.ts';
import { AllowList } from '../origin/allow-list.ts';
import type { AgentOptions } from './agent-config.ts';

export interface Sharing {
  readonly group: string;
  readonly gid: number;
  readonly allow: AllowList;
}

export function loadSharing({ shareGroup: group, allow = [], keyFile }: AgentOptions): Sharing | undefined {
  if (!group) return undefined;
  // Groups may come from LDAP, which only the C library knows how to ask.
  const [name, , gid] = spawnSync('getent', ['group', '--', group], { encoding: 'utf8' }).stdout?.split(':') ?? [];
  if (gid === undefined && !/^\d+$/.test(group))
    throw new DcacheError('CONFIG', `--share-group: there is no group "${group}"`);
  const sharing = {
    group: name || group,
    gid: Number(gid ?? group),
    allow: new AllowList(allow, keyFile ? [keyFile] : []),
  };
  if (process.geteuid?.() === 0 || process.getgroups?.().includes(sharing.gid)) return sharing;
  throw new DcacheError('CONFIG', `--share-group: the agent's user must be a member of "${group}"`);
}

/** Goes into the cluster's keys, so that only agents on the same terms can meet. */
export function termsOf(sharing: Sharing | undefined): string {
  return sharing ? JSON.stringify([sharing.group, sharing.allow.prefixes]) : '';
}
