/** The code behind each scheme of src/api/schemes.ts. An origin is loaded on first use, since some are large. */

import type { Scheme } from '../api/schemes.ts';
import { examineHdfs } from './hdfs/hadoop-settings.ts';
import type { Examine, Origin, OriginContext } from './origin.ts';
import { examineS3 } from './s3/s3-settings.ts';

interface Row {
  load(): Promise<new (context: OriginContext) => Origin>;
  readonly examine?: Examine;
}

export const ORIGINS: Readonly<Record<Scheme['origin'], Row>> = {
  http: { load: async () => (await import('./http/http-origin.ts')).HttpOrigin },
  s3: { load: async () => (await import('./s3/s3-origin.ts')).S3Origin, examine: examineS3 },
  hdfs: { load: async () => (await import('./hdfs/hdfs-origin.ts')).HdfsOrigin, examine: examineHdfs },
  file: { load: async () => (await import('./file/file-origin.ts')).FileOrigin },
};
