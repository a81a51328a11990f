#!/bin/bash
# Runs the origins' conformance suite against real nginx, Ceph and HDFS, in a network namespace that has only loopback.
# Needs root, Debian 12 with fresh package lists, and micromamba. Arguments go to vitest.
set -euo pipefail

script=$(realpath "$0")
cd "$(dirname "$script")/../.."
servers=(nginx s3 hdfs)

if [ "${1:-}" != --isolated ]; then
  missing=()
  command -v curl >/dev/null || missing+=(curl)
  command -v ip >/dev/null || missing+=(iproute2)
  command -v java >/dev/null || missing+=(default-jre-headless)
  [ -x /usr/bin/python3 ] || missing+=(python3)
  ((${#missing[@]} == 0)) || apt-get install --yes --no-install-recommends "${missing[@]}"
  for server in "${servers[@]}"; do test/servers/install.sh "$server" >/dev/null; done

  SERVERS_STATE=$(mktemp -d)
  export SERVERS_STATE
  trap 'rm -rf "$SERVERS_STATE"' EXIT
  # In a PID namespace of their own, the servers end with the suite however it ends.
  unshare --net --pid --mount-proc --fork --kill-child "$script" --isolated "$@"
  exit
fi

shift
ip link set lo up
# Two DataNodes, each with a name and an address of its own. The mount is seen only in this namespace.
ip address add 192.0.2.2/32 dev lo
printf '%s\n' "127.0.0.1 localhost $HOSTNAME near.test" '192.0.2.2 far.test' >"$SERVERS_STATE/hosts"
mount --bind "$SERVERS_STATE/hosts" /etc/hosts
export DATANODES='near.test far.test'
outputs=()
for server in "${servers[@]}"; do
  exec {output}< <(test/servers/serve.sh "$server" "$SERVERS_STATE/$server")
  outputs+=("$output")
done
for output in "${outputs[@]}"; do read -r -u "$output" _ready; done
node_modules/.bin/vitest run --config test/servers/vitest.config.ts "$@"
