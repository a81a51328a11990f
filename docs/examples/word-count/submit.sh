#!/bin/sh
# Prints the job's lock file.
cd "$(dirname "$0")" && dcache-p2p lock -files 'mapper.sh,stop-words.txt#stop-words'
