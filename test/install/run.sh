#!/bin/bash
# Installs the package in each way that users do, with no compiler, and then tests those installs and the README's
# commands on a throwaway machine. Needs root, systemd and npm's registry. Arguments go to vitest.
set -euo pipefail
cd "$(dirname "$0")/../.."

umask 022
INSTALLS=$(mktemp -d)
export INSTALLS
trap 'rm -rf "$INSTALLS"' EXIT
chmod 755 "$INSTALLS"
mkdir "$INSTALLS"/{tools,clone,offline,project}
for tool in node npm git sh tar gzip basename sed uname; do ln -s "$(command -v "$tool")" "$INSTALLS/tools"; done

# The clone holds the working tree, committed or not.
git ls-files -z --cached --others --exclude-standard | tar --create --null --ignore-failed-read --files-from - |
  tar --extract --no-same-permissions --no-same-owner --directory "$INSTALLS/clone"
cd "$INSTALLS/clone"
chmod -R a+rX .
git init --quiet
git add --all
git -c user.name=test -c user.email=test@localhost commit --quiet --message 'The working tree'

npm() { PATH=$INSTALLS/tools command npm --loglevel=error --no-audit --no-fund --prefer-offline "$@"; }

npm install --global --prefix "$INSTALLS/git" "git+file://$INSTALLS/clone" &
from_git=$!
npm ci
npm_config_prefix=$INSTALLS/link npm link
npm run --silent bundle
tar --extract --file dcache-p2p-offline.tgz --directory "$INSTALLS/offline"
package=$PWD/$(npm pack --silent)
npm install --global --offline --prefix "$INSTALLS/pack" "$package"
wait "$from_git"
npm install --prefix "$INSTALLS/project" "git+file://$INSTALLS/clone"

cd "$OLDPWD"
test/systemd/machine.sh node_modules/.bin/vitest run --config test/systemd/vitest.config.ts --dir test/install "$@"
