#!/bin/sh
# Prints each word of its input that is not listed in ./stop-words.
tr -cs 'A-Za-z' '\n' | tr 'A-Z' 'a-z' | awk 'FILENAME == "stop-words" { stop[$1]; next } NF && !($1 in stop)' stop-words -
