/** Made-up trees of a chosen shape, whose files compress about as well as source code does. */
import { randomInt } from 'node:crypto';
import { mkdirSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import type { Tree } from './archives.ts';
import type { Scope } from './scope.ts';

const FILES_PER_DIRECTORY = 100;
const VOCABULARY_WORDS = 4096;

/** Each file is between a half and one and a half times the mean size. */
export async function createTree(scope: Scope, fileCount: number, meanBytes: number): Promise<Tree> {
  const path = await scope.directory();
  const words = Array.from({ length: VOCABULARY_WORDS }, () => Buffer.from(`${randomInt(2 ** 40).toString(36)} `));
  let sizeBytes = 0;
  for (let index = 0; index < fileCount; index++) {
    const file = join(path, `part-${Math.floor(index / FILES_PER_DIRECTORY)}`, `file-${index}.txt`);
    const text = textOf(words, Math.round(meanBytes * (0.5 + (index + 0.5) / fileCount)));
    mkdirSync(dirname(file), { recursive: true });
    writeFileSync(file, text);
    sizeBytes += text.length;
  }
  return { path, sizeBytes, entryCount: fileCount + Math.ceil(fileCount / FILES_PER_DIRECTORY) };
}

/** A few words are common, and most are rare. */
function textOf(words: readonly Buffer[], sizeBytes: number): Buffer {
  const text = Buffer.allocUnsafe(sizeBytes);
  for (let at = 0; at < sizeBytes; ) at += (words[Math.floor(words.length ** Math.random())] as Buffer).copy(text, at);
  return text;
}
