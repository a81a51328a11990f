/** The doctor's checks of one node: what would make it slow or useless, and how to fix that. */
import { existsSync, statSync } from 'node:fs';
import { access, constants, rm, statfs, writeFile } from 'node:fs/promises';
import { dirname } from 'node:path';
import pMap from 'p-map';
import { hasCode, messageOf } from '../../api/errors.ts';
import { SCHEMES } from '../../api/schemes.ts';
import { overlay, type Settings } from '../../api/settings.ts';
import type { Finding } from '../../api/socket-api.ts';
import { formatSize } from '../../config/units.ts';
import type { Examine } from '../../origin/origin.ts';
import { canPass } from '../../store/access-policy.ts';
import { RESERVE_INODES } from '../../store/space/disk.ts';
import type { Store } from '../../store/store.ts';
import type { AgentConfig } from '../agent-config.ts';
import type { Services } from '../routes/socket-server.ts';
import { examineCluster, finding } from './cluster-checks.ts';

/** Less than one Python environment, unpacked, beside its archive. */
const SMALL_QUOTA_BYTES = 2 ** 30;

export async function doctor(callerSettings: Settings, { store, swarm, config, env }: Services) {
  const settings = overlay(env, config.sharing ? {} : callerSettings);
  const [disk, cluster] = await Promise.all([examineDisk(store), examineCluster(swarm)]);
  const origins = await examineOrigins(settings, config);
  return { findings: [...cluster, ...disk, ...examineTrash(store), ...examinePermissions(config), ...origins] };
}

async function examineDisk(store: Store): Promise<Finding[]> {
  const { layout } = store;
  const { usedBytes, quotaBytes } = store.totals();
  const { bavail, bsize } = await statfs(layout.cacheDir);
  const [roomBytes, limit] = [bavail * bsize + usedBytes, formatSize(quotaBytes)];
  const findings: Finding[] = [];
  if (roomBytes < quotaBytes) {
    const message = `the quota is ${limit}, but the disk under ${layout.cacheDir} has room for only ${formatSize(roomBytes)}`;
    findings.push(finding('space', 'problem', message, 'Lower --quota, or move --cache-dir to a larger disk.'));
  } else if (quotaBytes < SMALL_QUOTA_BYTES) {
    findings.push(finding('space', 'warning', `a quota of ${limit} is too small for most jobs`, 'Raise --quota.'));
  } else findings.push(finding('space', 'ok', `the disk has room for the quota of ${limit}`));
  const { freeInodes } = store.health();
  if (freeInodes < 2 * RESERVE_INODES) {
    const message = `the disk under ${layout.cacheDir} has only ${freeInodes} inodes free, so entries are evicted early`;
    const remedy = 'Delete other files there, or move --cache-dir to a disk with more inodes.';
    findings.push(finding('space', 'warning', message, remedy));
  }

  const trial = layout.scratch();
  try {
    await writeFile(trial, '', { mode: 0o700 });
    await access(trial, constants.X_OK);
    findings.push(finding('cache', 'ok', `programs can run from ${layout.cacheDir}`));
  } catch (error) {
    const isNoexec = hasCode(error, 'EACCES') && existsSync(trial);
    const message = `${layout.cacheDir} ${isNoexec ? 'is mounted noexec, so no cached program can run' : `cannot be written: ${messageOf(error)}`}`;
    findings.push(finding('cache', 'problem', message, 'Mount it otherwise, or move --cache-dir.'));
  } finally {
    await rm(trial, { force: true });
  }
  return findings;
}

function examineTrash(store: Store): Finding[] {
  return [...store.health().undeleted].map(([path, { diskBytes, reason }]) => ({
    check: 'cache',
    level: 'warning',
    message: `the agent cannot delete ${path}, which takes ${formatSize(diskBytes)} of the quota: ${reason}`,
    remedy: 'Delete it as root. A task that runs as root can write into a read-only tree, as Python does.',
  }));
}

function examinePermissions({ keyFile, sharing, cacheDir, socket }: AgentConfig): Finding[] {
  const findings: Finding[] = [];
  if (keyFile && ((statSync(keyFile, { throwIfNoEntry: false })?.mode ?? 0) & 0o004) !== 0) {
    findings.push(finding('key', 'warning', `everyone may read ${keyFile}`, 'Give it mode 0600.'));
  }
  const above = (path: string): string[] => (path === '/' ? [] : [path, ...above(dirname(path))]);
  const closed =
    sharing && [cacheDir, dirname(socket)].flatMap(above).find((path) => !canPass(statSync(path), sharing.gid));
  if (closed) {
    const remedy = 'Unless an ACL lets them, open it with "chmod o+x", or move the cache and the socket.';
    findings.push(finding('sharing', 'warning', `members of ${sharing.group} cannot pass through ${closed}`, remedy));
  }
  return findings;
}

/** Missing settings are only a note, since the origin may never be used, unless the allow list names it. */
function examineOrigins(settings: Settings, config: AgentConfig): Promise<Finding[]> {
  const names = new Set(Object.values(SCHEMES).flatMap(({ origin, variables }) => (variables ? origin : [])));
  return pMap(names, async (name) => {
    const { examine }: { examine: Examine } = await import(`../../origin/${name}/${name}-settings.ts`);
    const { level, message, remedy } = examine(settings, config);
    const isNamed = config.sharing?.allow.prefixes.some((prefix) => prefix.startsWith(`${name}:`));
    return finding(name, level === 'note' && isNamed ? 'warning' : level, message, remedy);
  });
}
