#!/usr/bin/env node
// Every task pays for this start, so the client is loaded together with the bytecode that the build compiled for it.
const { readFileSync } = require('node:fs');
const { join } = require('node:path');
const { Script } = require('node:vm');

const dist = join(__dirname, '../dist');
const filename = join(dist, 'cli.js');
const source = readFileSync(filename, 'utf8');
// A package may have been built anywhere, and V8 does not notice every kind of foreign bytecode.
const isBuiltForThisNode = source.startsWith(`// ${process.version} ${process.arch}\n`);
const cachedData = isBuiltForThisNode ? readFileSync(`${filename}.cache`) : undefined;
const script = new Script(source, { filename, cachedData });
// Code that comes from a cache cannot use `import()` itself.
const importModule = (name) => import(require('node:url').pathToFileURL(join(dist, name)));
script.runInThisContext()(require, dist, importModule).main(process.argv.slice(2));
