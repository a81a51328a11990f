/**
 * What every origin must do, fake or real.
 *
 * `start` gives a subject: `env` for the agent, `uri(path)`, `put(path, bytes)`, `remove(path)`, and `intruder(path)`,
 * which gives the `uri` or `settings` of a caller who may not read that file. Only a fake has a `wire` to inject faults.
 */

import { randomBytes, randomUUID } from 'node:crypto';
import pMap from 'p-map';
import { expect, test } from 'vitest';
import { failure, HASTY, MiB, originsWith, readAll, readFiles, signal } from './harness.ts';

const ODD_NAMES = ['a b', 'a+b', 'a;b', 'a#b', 'a?b&c=d', 'a,b', "!'()*~", 'é日本', '.hidden', '<&">'];
const PERCENT_NAMES = ['a%b', 'a%20b'];
const large = randomBytes(20 * MiB + 1);
const medium = large.subarray(0, 3 * MiB);

export function conformance({ directories = true, intruders = true, faults = false, percentInNames = true }, start) {
  const names = percentInNames ? [...ODD_NAMES, ...PERCENT_NAMES] : ODD_NAMES;

  /** A new folder on the origin, holding these files. */
  async function given(files, retryPolicy = HASTY) {
    const subject = await start();
    const origins = originsWith(subject.env, { retryPolicy });
    const root = randomUUID();
    const put = (path, bytes) => subject.put(`${root}/${path}`, Buffer.from(bytes));
    await pMap(Object.entries(files), ([path, bytes]) => put(path, bytes), { concurrency: 8 });
    return {
      put,
      putHuge: (path, sizeBytes) => subject.putHuge(`${root}/${path}`, sizeBytes),
      wire: subject.wire,
      remove: (path) => subject.remove(`${root}/${path}`),
      probe: (path) => origins.probe(subject.uri(`${root}/${path}`), signal),
      async intruder(closed) {
        const { uri, settings } = await subject.intruder(`${root}/${closed}`);
        return (path) => origins.probe(uri ?? subject.uri(`${root}/${path}`), signal, settings);
      },
    };
  }

  test('files of any size are read whole, and from any offset', async () => {
    const sizes = [0, 1, MiB, MiB + 1, large.length];
    const { probe } = await given(Object.fromEntries(sizes.map((size) => [size, large.subarray(0, size)])));
    for (const size of sizes) {
      const file = await probe(size);
      expect(file).toMatchObject({ type: 'file', sizeBytes: size, version: expect.any(String) });
      for (const offset of new Set([0, Math.ceil(size * 0.9), size])) {
        expect((await readAll(file, offset)).equals(large.subarray(offset, size))).toBe(true);
      }
    }
  });

  test('odd names each give their own file', async () => {
    const { probe } = await given(Object.fromEntries(names.map((name) => [name, name])));
    const files = await Promise.all(names.map(probe));
    for (const [i, file] of files.entries()) expect(`${await readAll(file)}`).toBe(names[i]);
    expect(new Set(files.map((file) => file.identity)).size).toBe(names.length);
  });

  test('a version lasts until an overwrite, even one of the same length that follows at once', async () => {
    const { probe, put } = await given({ a: 'one' });
    const before = await probe('a');
    expect(await probe('a')).toMatchObject({ identity: before.identity, version: before.version });
    await put('a', 'two');
    const after = await probe('a');
    expect(after.version).not.toBe(before.version);
    expect(`${await readAll(after)}`).toBe('two');
    await failure(readAll(before), 'CHANGED');
    await failure(readAll(before, 3), 'CHANGED');
  });

  test('a file that is overwritten, shortened or deleted in mid-read fails the read', async () => {
    const { probe, put, remove } = await given({ overwritten: medium, shortened: medium, deleted: medium });
    const changes = {
      overwritten: () => put('overwritten', Buffer.alloc(medium.length)),
      shortened: () => put('shortened', 'x'),
      deleted: () => remove('deleted'),
    };
    for (const [name, change] of Object.entries(changes)) {
      const chunks = (await probe(name)).read(0, signal);
      await chunks.next();
      await change();
      await failure(readAll({ read: () => chunks }), 'CHANGED');
    }
  });

  test('a missing file is reported, and not remembered', async () => {
    const { probe, put } = await given({ other: '' });
    expect(await failure(probe('late'), 'NOT_FOUND')).toContain('late');
    await put('late', 'here');
    expect(`${await readAll(await probe('late'))}`).toBe('here');
  });

  test('an abort ends a read with its own reason', async () => {
    const { probe } = await given({ a: medium });
    const stop = new AbortController();
    const chunks = (await probe('a')).read(0, stop.signal);
    await chunks.next();
    stop.abort(new Error('enough'));
    await expect(readAll({ read: () => chunks })).rejects.toBe(stop.signal.reason);
  });

  if (intruders) {
    test('wrong credentials are refused without being shown, and do not affect other callers', async () => {
      const { probe, intruder } = await given({ open: 'text', closed: 'text' });
      const intrude = await intruder('closed');
      await failure(intrude('closed'), 'FORBIDDEN');
      if (directories) await failure(intrude(''), 'FORBIDDEN');
      expect((await probe('closed')).sizeBytes).toBe(4);
    });
  }

  if (directories) {
    test('a directory lists all below it in order, each file as if it were probed alone', async () => {
      const paths = [...names, ...names.map((name) => `sub ${name}/deep/${name}`)];
      const { probe } = await given(Object.fromEntries([...paths.map((path) => [path, path]), ['empty', '']]));
      const { type, entries } = await probe('');
      const parents = names.flatMap((name) => [`sub ${name}`, `sub ${name}/deep`]);
      expect([type, entries.map(({ path }) => path)]).toEqual(['directory', [...paths, ...parents, 'empty'].sort()]);
      for (const { path, file, sizeBytes } of entries.filter((entry) => !parents.includes(entry.path))) {
        const bytes = await readAll(file);
        expect([`${bytes}`, bytes.length]).toEqual([path === 'empty' ? '' : path, sizeBytes]);
        expect(await probe(path)).toMatchObject({ identity: file.identity, version: file.version });
      }
    });

    test('a directory is the same with or without its slash, and includes no sibling', async () => {
      const { probe } = await given({ 'd/a': 'a', 'd2/b': 'b' });
      const { identity, version } = await probe('d/');
      expect(await probe('d')).toMatchObject({ identity, version, entries: [{ path: 'a' }] });
      await failure(probe('none/'), 'NOT_FOUND');
    });

    test('a changed, added or removed file makes a new version of its directory', async () => {
      const { probe, put, remove } = await given({ kept: 'kept', 'sub/a': 'one' });
      for (const change of [() => put('sub/a', 'two'), () => put('sub/b', ''), () => remove('sub/a')]) {
        const before = await probe('');
        await before.confirm(signal);
        await change();
        await failure(before.confirm(signal), 'CHANGED');
        const after = await probe('');
        expect(after.version).not.toBe(before.version);
        expect(after.entries[0].file.version).toBe(before.entries[0].file.version);
      }
    });

    test('small files are read one after another, and one that changes fails the read or the confirmation', async () => {
      const { probe, put, remove } = await given({ a: 'one', b: '', 'sub/c': 'three' });
      expect(`${await readFiles(await probe(''))}`).toBe('onethree');
      for (const change of [() => put('a', 'two'), () => put('a', 'longer'), () => put('a', '1'), () => remove('a')]) {
        const before = await probe('');
        await change();
        await failure(readFiles(before), 'CHANGED');
      }
    });

    test('a directory of over 1,000 entries is listed whole', async () => {
      const paths = Array.from({ length: 1100 }, (_, i) => `n +${i}`);
      const { probe } = await given(Object.fromEntries(paths.map((path) => [path, ''])));
      expect((await probe('')).entries.map(({ path }) => path)).toEqual(paths.sort());
    });
  }

  if (faults) {
    test('a probe takes at most a byte, and a read takes each byte once', async () => {
      const { probe, wire } = await given({ a: large });
      const file = await probe('a');
      expect(wire.sentBytes).toBeLessThanOrEqual(1);
      wire.sentBytes = 0;
      await readAll(file);
      expect(wire.sentBytes).toBe(large.length);
    });

    test('sizes and offsets beyond 32 bits are exact', async () => {
      const { probe, putHuge } = await given({});
      for (const sizeBytes of [2 ** 31 + 1, 3e9, 2 ** 32 + 1, 10 * 2 ** 30, Number.MAX_SAFE_INTEGER]) {
        putHuge('a', sizeBytes);
        const files = [await probe('a'), ...(directories ? [(await probe('')).entries[0].file] : [])];
        for (const file of files) {
          expect(file.sizeBytes).toBe(sizeBytes);
          expect([...(await readAll(file, sizeBytes - 3))]).toEqual([3, 2, 1].map((back) => (sizeBytes - back) % 251));
        }
      }
    });

    test('a read that keeps breaking off resumes where it stopped', async () => {
      const { probe, wire } = await given({ a: medium });
      const file = await probe('a');
      wire.bodyFaults.push(...Array(12).fill('cut'));
      expect((await readAll(file)).equals(medium)).toBe(true);
      expect(wire.bodyFaults).toEqual([]);
      expect(wire.sentBytes).toBeLessThan(1.1 * medium.length);
    });

    test('a read that stalls is resumed', async () => {
      const { probe, wire } = await given({ a: medium }, { ...HASTY, stallTimeoutMs: 500 });
      const file = await probe('a');
      wire.bodyFaults.push('stall');
      expect((await readAll(file)).equals(medium)).toBe(true);
      expect(wire.bodyFaults).toEqual([]);
    });

    test('a busy origin is asked again, but not for ever', async () => {
      const { probe, wire } = await given({ a: 'text' });
      wire.requestFaults.push('busy', 'reset', 'busy');
      const file = await probe('a');
      wire.requestFaults.push('reset', 'busy');
      expect(`${await readAll(file)}`).toBe('text');
      expect(wire.requestFaults).toEqual([]);
      wire.requestFaults.push(...Array(100).fill('busy'));
      await failure(probe('a'), 'ORIGIN_DOWN');
      expect(wire.requestFaults).toHaveLength(95);
      await failure(readAll(file), 'ORIGIN_DOWN');
    });

    test('an origin that asks for a long wait is not asked again', async () => {
      const { probe, wire } = await given({ a: 'text' });
      wire.requestFaults.push('closed for an hour');
      expect(await failure(probe('a'), 'ORIGIN_DOWN')).toContain('3600 s');
    });
  }
}
