// Bundles the program into dist/. Every task starts a client, so that is one small script with its bytecode beside it,
// which bin/dcache-p2p.cjs loads. The agent is a bundle of its own, in pieces that load on first use.
// Libraries are bundled too, so the package depends on nothing, and carries their licences.
import { execFile } from 'node:child_process';
import { readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { promisify } from 'node:util';
import { setFlagsFromString } from 'node:v8';
import { Script } from 'node:vm';
import { build } from 'esbuild';

const common = {
  bundle: true,
  platform: 'node',
  target: 'node20.19',
  outdir: 'dist',
  logLevel: 'warning',
  metafile: true,
};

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

/** Checking them is left to `npm run typecheck`. */
function writeTypes(entry) {
  const emit = '--ignoreConfig --declaration --emitDeclarationOnly --noCheck --rootDir src --outDir dist/types';
  const language = '--strict --target es2023 --module nodenext --types node --allowImportingTsExtensions';
  return promisify(execFile)('node_modules/.bin/tsc', [...`${emit} ${language}`.split(' '), entry]);
}

function writeLicences(filename, bundles) {
  const inputs = bundles.flatMap(({ metafile }) => Object.keys(metafile.inputs));
  const roots = new Set(inputs.flatMap((input) => /^.*node_modules\/(?:@[^/]+\/)?[^/]+/.exec(input) ?? []));
  const read = (path) => readFileSync(path, 'utf8').trim();
  const notices = [...roots].sort().map((root) => {
    const { name, version, license, author } = JSON.parse(read(`${root}/package.json`));
    const files = readdirSync(root).filter((file) => /^(licen[cs]e|copying|notice)/i.test(file));
    const by = author ? `, by ${author.name ?? author}` : '';
    return [`==== ${name} ${version} (${license})${by}`, ...files.map((file) => read(`${root}/${file}`))].join('\n\n');
  });
  // Many packages only name their licence.
  const terms = [
    `==== The terms of MIT\n\n${read('LICENSE').replace(/^.*?(?=Permission)/s, '')}`,
    `==== The terms of Apache-2.0\n\n${read('node_modules/typescript/LICENSE')}`,
  ];
  const preface = 'dcache-p2p holds code from these packages. The terms of MIT and Apache-2.0 are at the end.';
  writeFileSync(filename, `${[preface, ...new Set(notices), ...terms].join('\n\n')}\n`);
}

rmSync('dist', { recursive: true, force: true });
const [, ...bundles] = await Promise.all([
  writeTypes('src/client/index.ts'),
  build({ ...common, entryPoints: ['src/client/index.ts'], format: 'esm' }),
  build({
    ...common,
    entryPoints: { cli: 'src/cli/main.ts' },
    format: 'iife',
    globalName: 'cli',
    banner: { js: `// ${process.version} ${process.arch}\n(function (require, __dirname, importModule) {` },
    footer: { js: 'return cli; })' },
    define: { 'import.meta.dirname': '__dirname' },
    supported: { 'dynamic-import': false },
    plugins: [agentStaysApart, noSubprograms],
  }),
  build({
    ...common,
    entryPoints: {
      agent: 'src/agent/main.ts',
      worker: 'src/materialize/worker.ts',
      'disk-worker': 'src/origin/disk-worker.ts',
    },
    format: 'esm',
    splitting: true,
    // Some libraries are CommonJS, and load Node's own modules with `require`.
    banner: { js: "const require = process.getBuiltinModule('node:module').createRequire(import.meta.url);" },
  }),
]);
writeBytecode('dist/cli.js');
writeLicences('dist/THIRD-PARTY-LICENSES.txt', bundles);
