// Bundles the program into dist/. Every task starts a client, so that is one small CommonJS file, which Node loads
// fastest. The agent is a bundle of its own, in pieces that load on first use.
import { rmSync } from 'node:fs';
import { build } from 'esbuild';

const common = { bundle: true, platform: 'node', target: 'node20.19', outdir: 'dist', logLevel: 'warning' };

const agentStaysApart = {
  name: 'agent stays apart',
  setup: (bundler) => bundler.onResolve({ filter: /agent\/main\.ts$/ }, () => ({ path: './agent.js', external: true })),
};

rmSync('dist', { recursive: true, force: true });
await Promise.all([
  build({
    ...common,
    entryPoints: { cli: 'src/cli/main.ts' },
    format: 'cjs',
    outExtension: { '.js': '.cjs' },
    define: { 'import.meta.dirname': '__dirname' },
    plugins: [agentStaysApart],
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
