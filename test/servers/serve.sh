#!/bin/bash
# Runs one real server until SIGTERM, and prints "ready" once it answers. Run it in a network namespace of your own.
# Usage: serve.sh nginx|s3|hdfs STATE_DIR [ADDRESS]
#
#   nginx  http://ADDRESS:8080 serves STATE_DIR/www, and logs each reply's bytes in STATE_DIR/access.log
#   s3     Ceph on http://ADDRESS:7480, in memory; keys owner / hush-owner and guest / hush-guest
#   hdfs   Hadoop 2.7 as hdfs://ADDRESS:8020, WebHDFS on 50070; its HADOOP_CONF_DIR is STATE_DIR/conf. DATANODES may
#          list host names of this machine, one for each DataNode, whose process id is then in STATE_DIR/NAME.pid
set -euo pipefail

usage='usage: serve.sh nginx|s3|hdfs STATE_DIR [ADDRESS]'
server=${1:?$usage}
mkdir -p "${2:?$usage}"
state=$(realpath "$2")
address=${3:-127.0.0.1}
here=$(dirname "$(realpath "$0")")
home=$("$here/install.sh" "$server")
daemons=()

# Each daemon leads a process group, so that its workers end with it.
daemon() {
  local log=$state/$1.log
  shift
  setsid "$@" >"$log" 2>&1 &
  daemons+=($!)
}

stop_daemons() {
  for pid in "${daemons[@]}"; do kill -KILL -- "-$pid" || true; done
  wait
} 2>/dev/null

# Repeats a request until it succeeds, a daemon dies, or two minutes have passed.
await_reply() {
  until curl --silent --fail --location --max-time 5 --noproxy '*' --output /dev/null "$@"; do
    for pid in "${daemons[@]}"; do
      if ((SECONDS > 120)) || ! kill -0 "$pid"; then
        tail -n 20 "$state"/*.log >&2
        echo "$server did not start" >&2
        exit 1
      fi
    done
    sleep 0.1
  done
}

trap stop_daemons EXIT
trap 'exit 0' INT TERM
SECONDS=0
source "$here/$server.sh"
echo ready
wait -n
echo "a daemon of $server ended; its log is in $state" >&2
exit 1
