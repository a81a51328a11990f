// Bundles the program into dist/. The client and the agent are a script each, with its bytecode beside it, which
// bin/dcache-p2p.cjs loads. Large libraries that few agents need are files of their own, which load on first use.
// Libraries are bundled too, so the package depends on nothing, and carries their licences.
import { execFile } from 'node:child_process';
import { chmodSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { promisify } from 'node:util';
import { build } from 'esbuild';

const common = {
  bundle: true,
  platform: 'node',
  target: 'node20.19',
  outdir: 'dist',
  logLevel: 'warning',
  metafile: true,
};

/** The libraries that load on first use, by the name of the file that they go in. */
const LATE_LIBRARIES = {
  aws: /^@(aws-sdk|smithy)\//,
  xml: /^fast-xml-parser$/,
  prometheus: /^prom-client$/,
};

/** A plugin that replaces each import whose path matches with the module `contentsFor(path)`. */
function redirect(name, filter, contentsFor) {
  const setup = (bundler) => {
    bundler.onResolve({ filter }, ({ path }) => ({ path, namespace: name }));
    bundler.onLoad({ filter: /./, namespace: name }, ({ path }) => ({ contents: contentsFor(path) }));
  };
  return { name, setup };
}

const loadAgentLate = redirect(
  'agent',
  /agent\/main\.ts$/,
  () => "export const runAgent = (...args) => loadScript('agent.js').runAgent(...args);",
);

function buildScript(name, entry, plugins) {
  const opening = `(function (require, __dirname, loadScript) {\n'use strict';`;
  return build({
    ...common,
    entryPoints: { [name]: entry },
    format: 'iife',
    globalName: name,
    banner: { js: `// ${process.version} ${process.arch}\n${opening}` },
    footer: { js: `return ${name}; })` },
    define: { 'import.meta.dirname': '__dirname' },
    // Code that comes from a cache cannot use `import()`.
    supported: { 'dynamic-import': false },
    plugins,
  });
}

async function buildAgent() {
  const libraries = Object.entries(LATE_LIBRARIES).map(([name, filter]) => ({ name, filter, exports: [] }));
  const redirects = libraries.map(({ name, filter, exports }) =>
    redirect(name, filter, (path) => {
      exports.push(`exports['${path}'] = require('${path}');`);
      return `module.exports = require(__dirname + '/${name}.cjs')['${path}'];`;
    }),
  );
  const agent = await buildScript('agent', 'src/agent/main.ts', redirects);
  const buildLibrary = ({ name, exports }) => {
    const stdin = { contents: exports.sort().join('\n'), resolveDir: '.' };
    return build({ ...common, stdin, format: 'cjs', outdir: undefined, outfile: `dist/${name}.cjs` });
  };
  return [agent, ...(await Promise.all(libraries.map(buildLibrary)))];
}

/** The warm-up gets an environment of its own, so that the builder's settings and Node options do not affect it. */
async function writeBytecode() {
  const home = mkdtempSync(join(tmpdir(), 'dcache-p2p-build-'));
  const env = { HOME: home, PATH: '/usr/bin:/bin', LD_LIBRARY_PATH: process.env.LD_LIBRARY_PATH };
  try {
    const { stderr } = await promisify(execFile)(process.execPath, [resolve('warm-up.js')], { cwd: home, env });
    if (!stderr.includes('warmed up\n')) console.warn(`The warm-up ended early, so starts will be slower:\n${stderr}`);
  } finally {
    // The cache's directories are read-only.
    for (const entry of readdirSync(home, { recursive: true, withFileTypes: true }))
      if (entry.isDirectory()) chmodSync(join(entry.parentPath, entry.name), 0o700);
    rmSync(home, { recursive: true });
  }
}

/** Checking the types is left to `npm run typecheck`. */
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
  buildScript('cli', 'src/cli/main.ts', [loadAgentLate]),
  buildAgent(),
  build({
    ...common,
    entryPoints: {
      worker: 'src/materialize/worker.ts',
      'disk-worker': 'src/origin/file/disk-worker.ts',
      'data-worker': 'src/swarm/threads/data-worker.ts',
    },
    format: 'esm',
    splitting: true,
    // The zstd library would decode its own WebAssembly with `fetch`, which is slow to load. No worker needs it.
    define: { fetch: 'undefined' },
    // Some libraries are CommonJS, and load Node's own modules with `require`.
    banner: { js: "const require = process.getBuiltinModule('node:module').createRequire(import.meta.url);" },
  }),
]);
// What DCACHE_P2P_RESOURCES names for a run that has none.
writeFileSync('dist/no-resources.json', '{"resources":[]}');
writeLicences('dist/THIRD-PARTY-LICENSES.txt', bundles.flat());
await writeBytecode();
