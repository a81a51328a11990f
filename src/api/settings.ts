/** Says which of a caller's variables reach origins, and how they override the agent's own. */

import { SCHEMES } from './schemes.ts';

export type Settings = Readonly<Record<string, string | undefined>>;

const PROXIES = /^((HTTPS?|NO)_PROXY|(https?|no)_proxy)$/;
export const CA_VARIABLES = ['SSL_CERT_FILE', 'CURL_CA_BUNDLE', 'AWS_CA_BUNDLE', 'NODE_EXTRA_CA_CERTS'];

const VARIABLES = [...new Set(Object.values(SCHEMES).flatMap(({ variables }) => variables ?? []))];
/** Variables that make sense only together. A caller who sets one of a group replaces the whole group. */
const GROUPS = [...VARIABLES.flatMap(({ groups }) => groups), PROXIES];

/** Whether a variable decides how a server is reached. */
export function isNetworkSetting(name: string): boolean {
  return PROXIES.test(name) || CA_VARIABLES.includes(name);
}

/** Whether a caller's value of a variable is used. */
export function isCallerSetting(name: string): boolean {
  return VARIABLES.some(({ prefix }) => name.startsWith(prefix)) || isNetworkSetting(name);
}

/** Returns a map key made of the chosen variables. The key contains their secrets. */
export function keyOf(settings: Settings, chosen: (name: string) => boolean): string {
  const entries = Object.entries(settings).filter(([name]) => chosen(name));
  return JSON.stringify(entries.sort());
}

/** An empty variable counts as unset. */
export function overlay(agent: Settings, caller: Settings): Settings {
  const theirs = Object.entries(caller).filter(([name, value]) => value && isCallerSetting(name));
  const replaced = GROUPS.filter((group) => theirs.some(([name]) => group.test(name)));
  const ours = Object.entries(agent).filter(([name, value]) => value && !replaced.some((group) => group.test(name)));
  return Object.fromEntries([...ours, ...theirs]);
}
