/** Lays a caller's AWS_* and HADOOP_* variables over the agent's environment. */

export type Settings = Readonly<Record<string, string | undefined>>;

/** Variables that make sense only together. A caller who sets one of a group replaces the whole group. */
const GROUPS = [
  /^AWS_(ACCESS_KEY_ID|SECRET_ACCESS_KEY|SESSION_TOKEN|PROFILE|SHARED_CREDENTIALS_FILE|CONFIG_FILE|WEB_IDENTITY_TOKEN_FILE|ROLE_\w+|CONTAINER_\w+)$/,
  /^AWS_ENDPOINT_URL(_S3)?$/,
  /^AWS_(DEFAULT_)?REGION$/,
  /^HADOOP_(USER_NAME|TOKEN|TOKEN_FILE_LOCATION)$/,
  /^HADOOP_(CONF_DIR|HOME)$/,
];

/** An empty variable counts as unset. */
export function overlay(agent: Settings, caller: Settings): Settings {
  const theirs = Object.entries(caller).filter(([name, value]) => value && /^(AWS|HADOOP)_/.test(name));
  const replaced = GROUPS.filter((group) => theirs.some(([name]) => group.test(name)));
  const ours = Object.entries(agent).filter(([name, value]) => value && !replaced.some((group) => group.test(name)));
  return Object.fromEntries([...ours, ...theirs]);
}
