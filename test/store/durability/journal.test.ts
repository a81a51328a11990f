import * as fs from 'node:fs';
import { join } from 'node:path';
import * as v from 'valibot';
import { expect, test } from 'vitest';
import { Journal } from '../../../src/store/durability/journal.ts';
import { directoryOf, KiB } from '../../agent/rig.ts';

test('a journal stays small, and survives a torn line', async () => {
  const path = join(await directoryOf({}), 'journal');
  const reopen = () => new Journal(path, v.object({ n: v.number() }));
  let journal = reopen();
  // Changes go on while it is being rewritten.
  for (let n = 0; n < 5000 || fs.statSync(path).size > 10_000; n++) {
    journal.set(`key ${n % 3}`, { n });
    journal.set(`once ${n}`, { n });
    journal.delete(`once ${n - 1}`);
    await new Promise(setImmediate);
  }
  journal.delete('key 0');
  const expected = Object.fromEntries(journal.all);
  journal.close();
  fs.appendFileSync(path, '\n["key 1",{"n":');
  journal = reopen();
  journal.set('later', { n: 1 });
  journal.close();
  expect(Object.fromEntries(reopen().all)).toEqual({ ...expected, later: { n: 1 } });
});

test('a padded journal takes new lines without growing, also after it is opened again', async () => {
  const path = join(await directoryOf({}), 'journal');
  const reopen = () => new Journal(path, v.object({ n: v.number() }), { paddingBytes: 4 * KiB });
  for (let n = 0; n < 3; n++) {
    const journal = reopen();
    journal.set(`é ${n}`, { n });
    journal.close();
    expect(fs.statSync(path).size).toBe(4 * KiB);
  }
  expect([...reopen().all.keys()]).toEqual(['é 0', 'é 1', 'é 2']);
});
