import { expect, test } from 'vitest';
import { parseLockFile } from '../../src/api/lock-file.ts';
import { requestFor } from '../../src/client/job-resources.ts';
import { useWorkspaces } from '../cli/rig.ts';

const newWorkspace = useWorkspaces({ shareAgent: false });
const resource = { kind: 'file', name: 'é', uri: 'https://host/f', cid: 'bafkabc' };
const lockOf = (...resources) => JSON.stringify({ lockVersion: 1, resources }, null, 2);

test('a lock that was saved on Windows reads the same', async () => {
  const path = (await newWorkspace()).write('job.lock', `\ufeff${lockOf(resource).replaceAll('\n', '\r\n')}\r\n\r\n`);
  expect(requestFor({ lock: [path] }).resources).toEqual([resource]);
});

test('naming a locked resource supplies its secrets, and the lock still applies', async () => {
  const path = (await newWorkspace()).write('job.lock', lockOf(resource));
  const uri = 'https://user:word@host/f?sig=1';
  expect(requestFor({ lock: [path], files: [`${uri}#é`] }).resources).toEqual([{ ...resource, uri }]);
});

test.each([
  ['a secret', /^job.lock is not a usable lock file: it is not JSON$/],
  ['\n', /it is empty/],
  [lockOf({ ...resource, kind: 'FILE' }), /a kind that is one of file, archive, libjar/],
  ['null', /lacks lockVersion/],
  ['{"lockVersion": 2, "resources": []}', /lockVersion is 2/],
  [lockOf(resource, null), /resource 2 needs/],
  [lockOf({ ...resource, cid: undefined }), /a cid or a version/],
  [lockOf({ ...resource, name: '../up' }), /cannot be a link's name/],
])('a bad lock is refused with its cause (%#)', (text, cause) => {
  expect(() => parseLockFile(text, 'job.lock')).toThrow(cause);
});
