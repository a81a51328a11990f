// Makes up for a fault in `npm install --global GIT_URL`. npm hands --global on to the install that it runs in its
// temporary clone. So that install fetches no build tools, and puts a link to the clone where the package is to go.
import { execFileSync } from 'node:child_process';
import { existsSync, mkdirSync, realpathSync, unlinkSync } from 'node:fs';
import { join } from 'node:path';

const { npm_config_global_prefix: prefix = '', npm_package_name: name = '' } = process.env;
const destination = join(prefix, 'lib/node_modules', name);
const isTemporaryClone = /\/_cacache\/tmp\/git-clone[^/]*$/.test(process.cwd());

if (isTemporaryClone && existsSync(destination) && realpathSync(destination) === process.cwd()) {
  unlinkSync(destination);
  mkdirSync(destination);
}
if (!existsSync('node_modules/esbuild')) {
  const here = ['--global=false', '--location=project', '--prefix=.'];
  execFileSync('npm', ['ci', '--include=dev', '--ignore-scripts', ...here], { stdio: ['ignore', 2, 2] });
}
