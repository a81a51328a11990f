/** Writes the text of the agent's systemd unit. */
import { DcacheError } from '../../api/errors.ts';
import { unicodeEscaped } from '../../api/printable.ts';
import { KEY_CREDENTIAL } from '../options/agent-options.ts';

/** Paths are absolute. */
export interface Service {
  /** Names the unit, and the directories that systemd makes for it. */
  name: string;
  /** Whether it belongs to a user's manager, and not the system's. */
  ofUser: boolean;
  command: string[];
  keyFile?: string;
  /** A leading `-` lets the file be missing. */
  environmentFile: string;
  runAs?: string;
  shareGroup?: string;
  /** Where the agent writes, beside systemd's own directories. */
  directories: string[];
  drainTimeoutMs: number;
  /** A file to take the agent's standard output, in place of the journal. */
  report?: string;
}

/** None of these needs privileges to set up. `MemoryDenyWriteExecute` would crash Node. */
const RESTRICTIONS = [
  'NoNewPrivileges=yes',
  'LockPersonality=yes',
  'RestrictNamespaces=yes',
  'RestrictRealtime=yes',
  'RestrictAddressFamilies=AF_UNIX AF_INET AF_INET6 AF_NETLINK',
  'SystemCallArchitectures=native',
  'SystemCallFilter=@system-service',
  'SystemCallErrorNumber=EPERM',
];

/**
 * Nothing here hides a file or a process, since a link or a run that the agent cannot find counts as released. That
 * rules out `PrivateTmp`, `PrivateDevices`, `DynamicUser`, `ProtectHome=yes` and `ProtectProc`.
 */
const SANDBOX = [
  'ProtectSystem=strict',
  'ProtectHome=read-only',
  'ProtectClock=yes',
  'ProtectControlGroups=yes',
  'ProtectHostname=yes',
  'ProtectKernelLogs=yes',
  'ProtectKernelModules=yes',
  'ProtectKernelTunables=yes',
  'DevicePolicy=closed',
];

/** Leaves a directory that exists, such as /tmp, with its owner and mode. */
const MAKE_DIRECTORY = 'test -d "$1" || install -d -m 711 -o "$0" "$1"';

export function unitFile(service: Service): string {
  const { name, ofUser, command, environmentFile, drainTimeoutMs, report } = service;
  const lines = [
    '[Unit]',
    'Description=dcache-p2p agent',
    ...(ofUser ? [] : ['Wants=network-online.target', 'After=network-online.target']),
    'StartLimitIntervalSec=0',
    '',
    '[Service]',
    `ExecStart=${commandLine(command)}`,
    `ExecReload=${commandLine(['/bin/sh', '-c', 'kill -HUP $MAINPID'])}`,
    'Type=notify',
    // Readiness is reported by systemd-notify, which is a child of the agent.
    'NotifyAccess=all',
    'Restart=on-failure',
    // Clients wait ten seconds for an agent.
    'RestartSec=1s',
    // Bad arguments and bad configuration would fail again.
    'RestartPreventExitStatus=64 78',
    // The agent exits at most five seconds after its drain.
    `TimeoutStopSec=${Math.ceil(drainTimeoutMs / 1000) + 15}s`,
    // This tells the agent that it will be back, so it need not drain.
    'RestartKillSignal=SIGUSR2',
    `SyslogIdentifier=${name}`,
    ...(report ? [`StandardOutput=file:${report}`] : []),
    'StandardError=journal',
    `CacheDirectory=${name}`,
    `StateDirectory=${name}`,
    `RuntimeDirectory=${name}`,
    // The agent restricts what is inside. If it changed the group of these two, systemd would chown them at each start.
    'CacheDirectoryMode=0711',
    'RuntimeDirectoryMode=0711',
    'StateDirectoryMode=0700',
    'RuntimeDirectoryPreserve=restart',
    ...keyProperties(service),
    // systemd takes this path as a pattern.
    `EnvironmentFile=${unquotable(environmentFile).replace(/[*?[\\]/g, '\\$&')}`,
    ...RESTRICTIONS,
    // A user's manager could build a sandbox only in a user namespace, where the agent would lose its groups.
    ...(ofUser ? [] : systemProperties(service)),
    '',
    '[Install]',
    `WantedBy=${ofUser ? 'default' : 'multi-user'}.target`,
  ];
  return lines.join('\n').replaceAll('%', '%%');
}

/**
 * Where mounts do not propagate, as in some containers, systemd silently passes an empty credentials directory.
 * The variable keeps the agent from then running alone: a user's agent reads the key itself, and the system's fails.
 */
function keyProperties({ name, ofUser, keyFile }: Service): string[] {
  if (!keyFile) return [];
  const expected = ofUser ? keyFile : `/run/credentials/${name}.service/${KEY_CREDENTIAL}`;
  return [
    `LoadCredential=${KEY_CREDENTIAL}:${unquotable(keyFile)}`,
    `Environment=${quoted(`DCACHE_P2P_KEY_FILE=${expected}`)}`,
  ];
}

function systemProperties({ runAs, shareGroup, directories }: Service): string[] {
  const owner = runAs ?? 'root';
  return [
    ...(runAs ? [`User=${account(runAs)}`] : []),
    ...(shareGroup ? [`SupplementaryGroups=${account(shareGroup)}`] : []),
    // Root's own tasks may keep files and links in anybody's directory.
    `CapabilityBoundingSet=${owner === 'root' || owner === '0' ? 'CAP_DAC_READ_SEARCH' : ''}`,
    ...SANDBOX,
    ...directories.flatMap((directory) => [
      `ExecStartPre=+${commandLine(['/bin/sh', '-c', MAKE_DIRECTORY, owner, directory])}`,
      // The `-` lets the directory be missing until then.
      `ReadWritePaths=${quoted(`-${plainAncestorOf(directory)}`)}`,
    ]),
  ];
}

/** systemd expands variables everywhere but in the program's path. */
function commandLine(command: readonly string[]): string {
  return command.map((word, index) => quoted(index === 0 ? word : word.replaceAll('$', () => '$$'))).join(' ');
}

function quoted(word: string): string {
  return /^[\w/.,:=@+-]+$/.test(word) ? word : `"${unicodeEscaped(word.replace(/["\\]/g, '\\$&'))}"`;
}

/** A list of paths has no way to write a control character. */
function plainAncestorOf(path: string): string {
  return path.replace(/\/[^/]*\p{Cc}.*/su, '') || '/';
}

/** Some settings take the rest of their line literally, so nothing in them can be escaped. */
function unquotable(path: string): string {
  if (!/\p{Cc}|[ \\]$/u.test(path)) return path;
  const problem = 'systemd cannot name a file with a control character, or with a space or backslash at its end';
  throw new DcacheError('USAGE', `"${path}": ${problem}`);
}

function account(name: string): string {
  if (/^[\w.@][\w.@-]*$/.test(name)) return name;
  throw new DcacheError('USAGE', `systemd cannot take "${name}" as a user or group; give its number`);
}
