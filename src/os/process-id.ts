/** Identifies a process by its number and its start time, since the number alone is reused. */
import { readFileSync } from 'node:fs';
import { ignoreErrors } from './ignore-errors.ts';

export interface ProcessId {
  readonly pid: number;
  /** The result of `processStart`. An exec does not change it. */
  readonly start: string;
}

export function bootId(): string {
  return readFileSync('/proc/sys/kernel/random/boot_id', 'utf8').trim();
}

export function processIdOf(pid: number): ProcessId {
  return { pid, start: processStart(pid) ?? '' };
}

export function isRunning({ pid, start }: ProcessId): boolean {
  return processStart(pid) === start;
}

/** When the process began, or undefined if there is no such process or it has exited. */
export function processStart(pid: number): string | undefined {
  const fields = statusFieldsOf(pid);
  // A process whose first thread has ended shows as a zombie while its other threads still work.
  const hasExited = !fields || (fields[0] === 'Z' && Number(fields[17]) <= 1);
  return hasExited ? undefined : `${bootId()}:${fields[19]}`;
}

/** The fields of /proc/PID/stat, from the third on. */
export function statusFieldsOf(pid: number): string[] | undefined {
  const stat = ignoreErrors(() => readFileSync(`/proc/${pid}/stat`, 'utf8'));
  // The command's name comes before these fields, and may hold spaces and brackets itself.
  return stat?.slice(stat.lastIndexOf(')') + 2).split(' ');
}
