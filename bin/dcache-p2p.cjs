#!/usr/bin/env node
// Every task pays for this start, so scripts are loaded together with the bytecode that the build compiled for them.
const { readFileSync } = require('node:fs');
const { join } = require('node:path');
const { Script } = require('node:vm');

const dist = join(__dirname, '../dist');

function loadScript(name) {
  const filename = join(dist, name);
  const source = readFileSync(filename, 'utf8');
  // A package may have been built anywhere, and V8 does not notice every kind of foreign bytecode.
  const isBuiltForThisNode = source.startsWith(`// ${process.version} ${process.arch}\n`);
  const cachedData = isBuiltForThisNode ? readFileSync(`${filename}.cache`) : undefined;
  return new Script(source, { filename, cachedData }).runInThisContext()(require, dist, loadScript);
}

loadScript('cli.js').main(process.argv.slice(2));
