/** Looks for what would make this node slow or useless, and says how to mend it. */

import { existsSync, statSync } from 'node:fs';
import { access, constants, rm, statfs, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { hasCode, messageOf } from '../../api/errors.ts';
import { overlay, type Settings } from '../../api/settings.ts';
import type { Finding } from '../../api/socket-api.ts';
import { formatSize } from '../../config/units.ts';
import { canPass } from '../../store/access-policy.ts';
import { RESERVE_INODES } from '../../store/disk.ts';
import type { Store } from '../../store/store.ts';
import type { AgentConfig } from '../agent-config.ts';
import type { Services } from '../services.ts';
import { examineCluster } from './cluster-checks.ts';

/** Less than one Python environment, unpacked, beside its archive. */
const SMALL_QUOTA_BYTES = 2 ** 30;

export async function doctor(
  callerSettings: Settings,
  { store, swarm, config, env }: Services,
): Promise<{ findings: Finding[] }> {
  const settings = overlay(env, config.sharing ? {} : callerSettings);
  const [disk, cluster] = await Promise.all([examineDisk(store), examineCluster(swarm)]);
  return {
    findings: [
      ...cluster,
      ...disk,
      ...examineTrash(store),
      ...examineRights(config),
      examineS3(settings, config),
      examineHdfs(settings, config),
    ],
  };
}

async function examineDisk({ layout, quota, disk }: Store): Promise<Finding[]> {
  const { bavail, bsize } = await statfs(layout.cacheDir);
  const [roomBytes, limit] = [bavail * bsize + quota.usedBytes, formatSize(quota.limitBytes)];
  const findings: Finding[] = [];
  if (roomBytes < quota.limitBytes) {
    const message = `the quota is ${limit}, but the disk under ${layout.cacheDir} has room for only ${formatSize(roomBytes)}`;
    findings.push({
      check: 'space',
      level: 'problem',
      message,
      remedy: 'Lower --quota, or move --cache-dir to a larger disk.',
    });
  } else if (quota.limitBytes < SMALL_QUOTA_BYTES) {
    findings.push({
      check: 'space',
      level: 'warning',
      message: `a quota of ${limit} is too small for most jobs`,
      remedy: 'Raise --quota.',
    });
  } else findings.push({ check: 'space', level: 'ok', message: `the disk has room for the quota of ${limit}` });
  const freeInodes = disk.freeInodes();
  if (freeInodes < 2 * RESERVE_INODES) {
    findings.push({
      check: 'space',
      level: 'warning',
      message: `the disk under ${layout.cacheDir} has only ${freeInodes} inodes free, so entries are evicted early`,
      remedy: 'Delete other files there, or move --cache-dir to a disk with more inodes.',
    });
  }

  const trial = layout.scratch();
  try {
    await writeFile(trial, '', { mode: 0o700 });
    await access(trial, constants.X_OK);
    findings.push({ check: 'cache', level: 'ok', message: `programs can run from ${layout.cacheDir}` });
  } catch (error) {
    const isNoexec = hasCode(error, 'EACCES') && existsSync(trial);
    const message = `${layout.cacheDir} ${isNoexec ? 'is mounted noexec, so no cached program can run' : `cannot be written: ${messageOf(error)}`}`;
    findings.push({ check: 'cache', level: 'problem', message, remedy: 'Mount it otherwise, or move --cache-dir.' });
  } finally {
    await rm(trial, { force: true });
  }
  return findings;
}

function examineTrash({ trash }: Store): Finding[] {
  trash.forgetDeleted();
  return [...trash.undeleted].map(([path, { diskBytes, reason }]) => ({
    check: 'cache',
    level: 'warning',
    message: `the agent cannot delete ${path}, which takes ${formatSize(diskBytes)} of the quota: ${reason}`,
    remedy: 'Delete it as root. A task that runs as root can write into a read-only tree, as Python does.',
  }));
}

function examineRights({ keyFile, sharing, cacheDir, socket }: AgentConfig): Finding[] {
  const findings: Finding[] = [];
  if (keyFile && ((statSync(keyFile, { throwIfNoEntry: false })?.mode ?? 0) & 0o004) !== 0) {
    findings.push({
      check: 'key',
      level: 'warning',
      message: `everyone may read ${keyFile}`,
      remedy: 'Give it mode 0600.',
    });
  }
  const above = (path: string): string[] => (path === '/' ? [] : [path, ...above(dirname(path))]);
  const closed =
    sharing && [cacheDir, dirname(socket)].flatMap(above).find((path) => !canPass(statSync(path), sharing.gid));
  if (closed) {
    const remedy = 'Unless an ACL lets them, open it with "chmod o+x", or move the cache and the socket.';
    findings.push({
      check: 'sharing',
      level: 'warning',
      message: `members of ${sharing.group} cannot pass through ${closed}`,
      remedy,
    });
  }
  return findings;
}

/** Settings for an origin that may never be used are only worth a note, unless the allow list says that it will be. */
function missingLevel(config: AgentConfig, scheme: string): Finding['level'] {
  return config.sharing?.allow.prefixes.some((prefix) => prefix.startsWith(scheme)) ? 'warning' : 'note';
}

/** Looks at the settings only, and asks no server. */
function examineS3(settings: Settings, config: AgentConfig): Finding {
  const check = 's3';
  const files = ['AWS_CONFIG_FILE', 'AWS_SHARED_CREDENTIALS_FILE', 'AWS_WEB_IDENTITY_TOKEN_FILE', 'AWS_CA_BUNDLE'];
  const lost = files.find((name) => settings[name] && !existsSync(settings[name]));
  if (lost)
    return {
      check,
      level: 'problem',
      message: `${lost} names a file that the agent cannot see`,
      remedy: 'Correct or unset it.',
    };
  if (!settings.AWS_ACCESS_KEY_ID !== !settings.AWS_SECRET_ACCESS_KEY) {
    return {
      check,
      level: 'problem',
      message: 'only one of AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY is set',
      remedy: 'Set both.',
    };
  }
  const variable = Object.keys(settings).find((name) =>
    /^AWS_(ACCESS_KEY_ID|PROFILE|SHARED_CRED|WEB_IDENTITY|CONTAINER_CRED)/.test(name),
  );
  const source =
    variable ?? ['credentials', 'config'].map((name) => join(settings.HOME ?? '/', '.aws', name)).find(existsSync);
  if (source) return { check, level: 'ok', message: `credentials for s3:// come from ${source}` };
  const remedy =
    'For a private bucket, set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, unless this host has an instance role.';
  return {
    check,
    level: missingLevel(config, 's3:'),
    message: 'no credentials for s3:// are set, so only public buckets can be read',
    remedy,
  };
}

function examineHdfs(settings: Settings, config: AgentConfig): Finding {
  const check = 'hdfs';
  const { HADOOP_CONF_DIR, HADOOP_HOME } = settings;
  const directory = HADOOP_CONF_DIR ?? (HADOOP_HOME && join(HADOOP_HOME, 'etc/hadoop'));
  const remedy = 'Set HADOOP_CONF_DIR to the directory of core-site.xml, or give the agent --hdfs-http.';
  if (config.hdfsHttp) return { check, level: 'ok', message: 'the NameNode for hdfs:// comes from --hdfs-http' };
  if (!directory)
    return { check, level: missingLevel(config, 'hdfs:'), message: 'no NameNode for hdfs:/// is set', remedy };
  if (existsSync(join(directory, 'core-site.xml')))
    return { check, level: 'ok', message: `the NameNode for hdfs:// comes from ${directory}` };
  return { check, level: 'problem', message: `the agent sees no core-site.xml in ${directory}`, remedy };
}
