#!/usr/bin/env node
// Every task pays for this start, so the client is loaded together with the bytecode that the build compiled for it.
// Another release of Node rejects that bytecode, and compiles the source as usual.
const { readFileSync } = require('node:fs');
const { join } = require('node:path');
const { Script } = require('node:vm');

const dist = join(__dirname, '../dist');
const filename = join(dist, 'cli.js');
const script = new Script(readFileSync(filename, 'utf8'), { filename, cachedData: readFileSync(`${filename}.cache`) });
// Code that comes from a cache cannot use `import()` itself.
const importModule = (name) => import(require('node:url').pathToFileURL(join(dist, name)));
script.runInThisContext()(require, dist, importModule).main(process.argv.slice(2));
