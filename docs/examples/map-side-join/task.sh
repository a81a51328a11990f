#!/bin/sh
# Usage: task.sh LOCK DIRECTORY < PART
exec dcache-p2p run --lock "$1" --dir "$2" -- awk -f join.awk tables/countries.csv -
