/** A real Slurm cluster on the rig's hosts, with its configuration, state, sockets and key in a scratch directory. */
import { randomBytes } from 'node:crypto';
import { access, chmod, mkdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import type { Host } from './host.ts';
import { Child, OWN_PROCESSES, run } from './process.ts';
import type { Scope } from './scope.ts';

const MUNGE_KEY_BYTES = 128;

/**
 * Gives a command its node's name and disk, and hides the machine's own services, whose sockets are in /run. The shell
 * stays as the first process, since a daemon that changed its user would no longer be killed with its parent.
 */
const AS_NODE = `
  set -e
  cluster=$1 name=$2
  shift 2
  hostname "$name"
  mount -n -t tmpfs tmpfs /run
  mount -n --bind "$cluster/hosts" /etc/hosts
  mount -n --bind "$cluster/$name" "$cluster/local"
  SLURM_CONF="$cluster/slurm.conf" "$@"
  exit`;

export interface SlurmNode {
  name: string;
  /** Commands on this host are the cluster's clients. They run in a process of their own. */
  host: Host;
  /** Where this node's `localDirectory` is, as seen from outside. */
  disk: string;
}

export interface Slurm {
  nodes: SlurmNode[];
  /** One path that leads to a different directory on each node, as a local disk's does. */
  localDirectory: string;
  /** Gives the id of a job that holds those nodes and runs nothing. */
  allocate(nodes: readonly SlurmNode[]): Promise<string>;
}

/** Each host runs munged and slurmd, and the first also runs slurmctld. A node relays messages to `treeWidth` others. */
export async function startSlurm(scope: Scope, hosts: readonly Host[], treeWidth: number): Promise<Slurm> {
  const directory = await scope.directory();
  const localDirectory = join(directory, 'local');
  const nodes = hosts.map((host, index): SlurmNode => {
    const name = `node${index}`;
    const enter = [...host.enter, ...OWN_PROCESSES, '--uts', 'sh', '-c', AS_NODE, 'node', directory, name];
    return { name, host: { ...host, enter }, disk: join(directory, name) };
  });
  const [head] = nodes;
  if (!head) throw new Error('Slurm needs a host');

  // munged insists that everyone can reach its socket.
  await chmod(directory, 0o755);
  for (const path of [localDirectory, ...nodes.map((node) => node.disk)]) await mkdir(path, { mode: 0o755 });
  const keyFile = join(directory, 'munge.key');
  await writeFile(keyFile, randomBytes(MUNGE_KEY_BYTES), { mode: 0o600 });
  await writeFile(join(directory, 'hosts'), nodes.map(({ host, name }) => `${host.address} ${name}\n`).join(''));
  await writeFile(join(directory, 'slurm.conf'), configuration(head, nodes, localDirectory, treeWidth));

  await Promise.all(nodes.map((node) => startMunge(scope, node, keyFile, localDirectory)));
  const onHead = (...argv: string[]) => run(scope, [...head.host.enter, ...argv]);
  const controller = new Child(scope, [...head.host.enter, 'slurmctld', '-D']);
  await controller.until('slurmctld to answer', async () => (await onHead('scontrol', 'ping')).includes('is UP'));
  const daemons = nodes.map(({ host, name }) => new Child(scope, [...host.enter, 'slurmd', '-D', '-N', name]));
  await controller.until('every slurmd to register', async () => {
    const idleCount = Number(await onHead('sinfo', '--noheader', '--responding', '--states=idle', '--format=%D'));
    return idleCount === nodes.length || daemons.some((daemon) => !daemon.running);
  });
  const ended = daemons.find((daemon) => !daemon.running);
  if (ended) throw new Error(`a slurmd ended\n${ended.stderr}`);

  return {
    nodes,
    localDirectory,
    async allocate(wanted) {
      await onHead('salloc', '--no-shell', '--immediate=10', `--nodelist=${wanted.map(({ name }) => name)}`);
      return (await onHead('squeue', '--noheader', '--format=%A')).trim();
    },
  };
}

async function startMunge(scope: Scope, { host, disk }: SlurmNode, keyFile: string, local: string): Promise<void> {
  const munged = new Child(scope, [
    ...host.enter,
    'munged',
    '--foreground',
    `--key-file=${keyFile}`,
    `--socket=${local}/munge.sock`,
    `--pid-file=${local}/munged.pid`,
    `--seed-file=${local}/munged.seed`,
  ]);
  // munged writes this file once it listens.
  await munged.until('munged to listen', () => access(join(disk, 'munged.pid')).then(() => true));
}

function configuration(head: SlurmNode, nodes: readonly SlurmNode[], local: string, treeWidth: number): string {
  return `
    ClusterName=bench
    SlurmctldHost=${head.name}(${head.host.address})
    SlurmUser=root
    AuthType=auth/munge
    AuthInfo=socket=${local}/munge.sock
    StateSaveLocation=${local}/state
    SlurmctldPidFile=${local}/slurmctld.pid
    SlurmctldLogFile=${local}/slurmctld.log
    SlurmdSpoolDir=${local}/spool
    SlurmdPidFile=${local}/slurmd.pid
    SlurmdLogFile=${local}/slurmd.log
    TreeWidth=${treeWidth}
    ProctrackType=proctrack/pgid
    TaskPlugin=task/none
    MailProg=/bin/true
    ${nodes.map(({ name, host }) => `NodeName=${name} NodeAddr=${host.address}`).join('\n')}
    PartitionName=all Nodes=ALL Default=YES
  `.replace(/^ +/gm, '');
}
