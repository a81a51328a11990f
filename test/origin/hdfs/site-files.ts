/** Writes Hadoop's configuration files for tests. */

import { mkdirSync, writeFileSync } from 'node:fs';
import { dirname } from 'node:path';
import { scratch } from '../harness.ts';

export const property = (name, value, more = '') =>
  `<property><name>${name}</name><value>${value}</value>${more}</property>`;

export function configured(files) {
  const HADOOP_CONF_DIR = scratch();
  for (const [name, xml] of Object.entries(files)) {
    mkdirSync(dirname(`${HADOOP_CONF_DIR}/${name}`), { recursive: true });
    writeFileSync(`${HADOOP_CONF_DIR}/${name}`, xml);
  }
  return { HADOOP_CONF_DIR };
}

export const haProperties = (first, second) => ({
  'fs.defaultFS': 'hdfs://prod',
  'dfs.nameservices': 'other, prod',
  'dfs.ha.namenodes.prod': 'a,b',
  'dfs.namenode.rpc-address.prod.a': 'nn1:8020',
  'dfs.namenode.http-address.prod.a': first,
  'dfs.namenode.http-address.prod.b': second,
});
