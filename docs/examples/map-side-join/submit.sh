#!/bin/sh
# Prints the job's lock file. The archive is gone before any task starts: the cluster has its bytes.
set -e
cd "$(dirname "$0")"
build=$(mktemp -d)
trap 'rm -r "$build"' EXIT
tar -czf "$build/tables.tgz" -C tables .
dcache-p2p lock -files join.awk -archives "$build/tables.tgz#tables"
