/** Finds the directory of Hadoop's configuration, for the origin and for `doctor`. */

import { existsSync } from 'node:fs';
import { join } from 'node:path';
import type { Settings } from '../../api/settings.ts';
import type { Examine } from '../origin.ts';

export function configDirectory({ HADOOP_CONF_DIR, HADOOP_HOME }: Settings): string | undefined {
  return HADOOP_CONF_DIR ?? (HADOOP_HOME && join(HADOOP_HOME, 'etc/hadoop'));
}

export const examine: Examine = (settings, { hdfsHttp }) => {
  const directory = configDirectory(settings);
  const source = hdfsHttp ? '--hdfs-http' : directory && existsSync(join(directory, 'core-site.xml')) && directory;
  if (source) return { level: 'ok', message: `the NameNode for hdfs:// comes from ${source}` };
  const remedy = 'Set HADOOP_CONF_DIR to the directory of core-site.xml, or give the agent --hdfs-http.';
  if (directory) return { level: 'problem', message: `the agent sees no core-site.xml in ${directory}`, remedy };
  return { level: 'note', message: 'no NameNode for hdfs:/// is set', remedy };
};
