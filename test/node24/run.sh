#!/bin/bash
# Runs `npm test` on Node 24, which it keeps in a cache outside the checkout. Arguments go to vitest.
# The build's bytecode is then Node 24's, so build again before you measure anything on another Node.
set -euo pipefail
cd "$(dirname "$0")/../.."

major=24
prefix=${XDG_CACHE_HOME:-$HOME/.cache}/dcache-p2p-test-node$major
export PATH=$prefix/bin:$PATH

is_installed() {
  [[ -x $prefix/bin/node && $(node --version) == v$major.* ]]
}

# conda-forge lacks this release for some machines, and not every machine has micromamba.
install() {
  rm -rf "$prefix"
  micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "nodejs=$major" && return
  echo "conda-forge gave no Node $major, so npm's node package is used."
  rm -rf "$prefix"
  npm install --global --prefix "$prefix" "node@$major"
  hash -r
}

is_installed || install >&2
is_installed || { echo "cannot install Node $major in $prefix" >&2; exit 1; }
echo "Testing on Node $(node --version)."
exec npm test -- "$@"
