#!/bin/sh
# Builds two jars, and prints the job's lock file.
set -e
cd "$(dirname "$0")"
build=$(mktemp -d)
trap 'rm -r "$build"' EXIT
javac -d "$build" Mapper.java Slug.java
jar -cf "$build/mapper.jar" -C "$build" Mapper.class
jar -cf "$build/slug.jar" -C "$build" Slug.class
dcache-p2p lock -libjars "$build/*"
