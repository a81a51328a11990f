// Bundles the program into dist/. Every task starts a client, so that is one small script with its bytecode beside it,
// which bin/dcache-p2p.cjs loads. The agent is a bundle of its own, in pieces that load on first use.
import { readFileSync, rmSync, writeFileSync } from 'node:fs';
import { setFlagsFromString } from 'node:v8';
import { Script } from 'node:vm';
import { build } from 'esbuild';

const common = { bundle: true, platform: 'node', target: 'node20.19', outdir: 'dist', logLevel: 'warning' };

/** Puts `contents` in the place of an import whose path matches, if its importer does. */
function standIn(name, filter, importer, contents) {
  const setup = (bundler) => {
    bundler.onResolve({ filter }, (found) => (importer.test(found.importer) ? { path: name, namespace: name } : null));
    bundler.onLoad({ filter: /./, namespace: name }, () => ({ contents }));
  };
  return { name, setup };
}

const agentStaysApart = standIn(
  'agent',
  /agent\/main\.ts$/,
  /./,
  "export const runAgent = async (...args) => (await importModule('agent.js')).runAgent(...args);",
);
// Commander loads it at once, for subcommands that are programs of their own. There are none here.
const noSubprograms = standIn('no-subprograms', /^node:child_process$/, /node_modules\/commander\//, '');

function writeBytecode(filename) {
  // V8 would otherwise leave each function's body until its first call.
  setFlagsFromString('--no-lazy');
  const script = new Script(readFileSync(filename, 'utf8'), { filename });
  setFlagsFromString('--lazy');
  writeFileSync(`${filename}.cache`, script.createCachedData());
}

rmSync('dist', { recursive: true, force: true });
await Promise.all([
  build({
    ...common,
    entryPoints: { cli: 'src/cli/main.ts' },
    format: 'iife',
    globalName: 'cli',
    banner: { js: '(function (require, __dirname, importModule) {' },
    footer: { js: 'return cli; })' },
    define: { 'import.meta.dirname': '__dirname' },
    supported: { 'dynamic-import': false },
    plugins: [agentStaysApart, noSubprograms],
  }),
  build({
    ...common,
    entryPoints: { agent: 'src/agent/main.ts', worker: 'src/materialize/worker.ts' },
    format: 'esm',
    splitting: true,
    // Some libraries are CommonJS, and load Node's own modules with `require`.
    banner: { js: "const require = process.getBuiltinModule('node:module').createRequire(import.meta.url);" },
  }),
]);
writeBytecode('dist/cli.js');
