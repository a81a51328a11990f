/** Makes independent, writable copies where links would go. */
import * as fs from 'node:fs';
import { asideOf, type Delivery, type Guard, ownTargetOf, placeAll } from './placing.ts';

const SLASH = Buffer.from('/');

/** Each copy appears whole. */
export function makeCopies({ resources, cacheDir }: Delivery, guard: Guard): void {
  placeAll(resources, (resource, undo) => {
    const { link, path } = resource;
    const remove = (what: string) => fs.rmSync(what, { recursive: true, force: true });
    const aside = asideOf(link);
    undo.push(() => remove(aside));
    copy(fs.realpathSync.native(path, 'buffer'), Buffer.from(aside));
    const old = ownTargetOf(link, cacheDir);
    if (old !== undefined) {
      guard(resource, () => fs.unlinkSync(link));
      undo.push(() => fs.symlinkSync(old, link));
    }
    fs.renameSync(aside, link);
    undo.push(() => remove(link));
  });
}

/** Paths are bytes, since an archive's names need not be UTF-8. `fs.cp` would keep the modes read-only. */
function copy(from: Buffer, to: Buffer, mode = 0o777 & ~process.umask()): void {
  const stats = fs.lstatSync(from);
  if (stats.isSymbolicLink()) {
    fs.symlinkSync(fs.readlinkSync(from, 'buffer'), to);
  } else if (stats.isDirectory()) {
    fs.mkdirSync(to);
    for (const name of fs.readdirSync(from, 'buffer'))
      copy(Buffer.concat([from, SLASH, name]), Buffer.concat([to, SLASH, name]), mode);
  } else {
    fs.copyFileSync(from, to, fs.constants.COPYFILE_FICLONE);
    fs.chmodSync(to, mode);
  }
  fs.lutimesSync(to, stats.atime, stats.mtime);
}
