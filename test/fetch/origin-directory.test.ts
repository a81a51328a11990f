import { writeFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { packOf } from '../../src/fetch/origin-directory.ts';
import { failure, originsWith, readAll, scratch, signal } from '../origin/harness.ts';

test('a pack has its promised size, resumes at any byte, and ends by confirming the directory', async () => {
  const dir = scratch();
  for (const [name, text] of Object.entries({ a: '', b: 'one', c: '', d: 'large', e: 'three' })) {
    writeFileSync(`${dir}/${name}`, text);
  }
  const pack = packOf(await originsWith().probe(`file://${dir}`, signal), new Map([['d', { cid: 'the-cid' }]]));
  const whole = await readAll(pack);
  expect(whole.length).toBe(pack.sizeBytes);
  expect(`${whole}`).toMatch(/the-cid.*\]onethree$/s);
  for (let offset = whole.length - 12; offset <= whole.length; offset++) {
    expect(await readAll(pack, offset)).toEqual(whole.subarray(offset));
  }
  writeFileSync(`${dir}/added`, '');
  await failure(readAll(pack, whole.length), 'CHANGED');
});
