import { mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { dirname } from 'node:path';
import { describe } from 'vitest';
import { encodePath } from '../../src/api/percent.ts';
import { conformance } from './conformance.ts';
import { fakeHdfs, fakeHttp, fakeS3 } from './fakes.ts';
import { scratch } from './harness.ts';

describe('HTTP', () => conformance({ faults: true, directories: false }, fakeHttp));
describe('S3', () => conformance({ faults: true }, fakeS3));
describe('WebHDFS', () => conformance({ faults: true }, fakeHdfs));
describe('HttpFS of Hadoop 2.7', () => conformance({ faults: true }, () => fakeHdfs({ httpFs: true, paging: false })));

// Root may read any file.
describe('a file system', () =>
  conformance({ intruders: false }, async () => {
    const root = scratch();
    return {
      uri: (path) => `file://${encodePath(`${root}/${path}`)}`,
      async put(path, bytes) {
        mkdirSync(dirname(`${root}/${path}`), { recursive: true });
        writeFileSync(`${root}/${path}`, bytes);
      },
      remove: async (path) => rmSync(`${root}/${path}`),
    };
  }));
