#!/bin/sh
# Usage: task.sh LOCK DIRECTORY < PART
# Java reads CLASSPATH, to which `run` has added the jars.
exec dcache-p2p run --lock "$1" --dir "$2" -- java Mapper
