#!/bin/sh
':' /*
# This file is both a shell script and JavaScript. The shell reads only this comment, and Node only what follows it.
#
# Node changes limits, signals and descriptors as it starts, so it can never pass on to a command what it was given.
# For `run`, Node therefore only prepares, as a child, and prints the lines by which this shell execs the command.
# The other half of this is src/client/run/launcher.ts.
# Process 1 adopts every orphan, such as an agent, so a command in its place would have children that it did not make.
[ "${1-}" = run ] && [ $$ != 1 ] || exec node "$0" "$@"

# Where the shell is bash, the caller's exported options and functions have taken effect here.
{ set +aeuvx; } 2>/dev/null
unset -f cd command printf read
# Schedulers send this as a warning, which is meant for the command.
trap : USR1
# dash would put off a SIGINT until the fetch had ended. With this option, which bash refuses, it leaves that signal alone.
command set -s 2>/dev/null && trap - INT

read -r _dcache_p2p_pid _dcache_p2p_text </proc/self/stat
_dcache_p2p_text=$(exec node "$0" --launcher "$_dcache_p2p_pid" "$@")
_dcache_p2p_status=$?
case $_dcache_p2p_text in
  *'# dcache-p2p exec'*) eval "${_dcache_p2p_text#*'# dcache-p2p exec'}" ;;
  ?*) printf '%s\n' "$_dcache_p2p_text" ;;
esac
[ "$_dcache_p2p_status" = 0 ] || exit 125
exit 0
*/ && loadScript('cli.js').main(process.argv.slice(2));

// Every task pays for this start, so scripts are loaded together with the bytecode that the build compiled for them.
function loadScript(name) {
  const { readFileSync } = require('node:fs');
  const { join } = require('node:path');
  const { Script } = require('node:vm');
  const dist = join(__dirname, '../dist');
  const filename = join(dist, name);
  const source = readFileSync(filename, 'utf8');
  // A package may have been built anywhere, and V8 does not notice every kind of foreign bytecode.
  const isBuiltForThisNode = source.startsWith(`// ${process.version} ${process.arch}\n`);
  const cachedData = isBuiltForThisNode ? readFileSync(`${filename}.cache`) : undefined;
  return new Script(source, { filename, cachedData }).runInThisContext()(require, dist, loadScript);
}
