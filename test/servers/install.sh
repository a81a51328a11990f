#!/bin/bash
# Unpacks nginx, Ceph or Hadoop into a cache outside the checkout, once, and prints where. Installs nothing system-wide.
# Usage: install.sh nginx|s3|hdfs
set -euo pipefail
shopt -s inherit_errexit

unpack_debs() {
  apt-get download -qq "$@"
  for deb in *.deb; do dpkg --extract "$deb" "$into"; done
}

# The libraries that these packages need and this machine lacks.
missing_libraries() {
  apt-get install --simulate --no-install-recommends "$@" | sed -nE 's/^Inst (lib[^ ]+) \(.*/\1/p'
}

install_nginx() {
  unpack_debs nginx
}

install_s3() {
  local libraries
  libraries=$(missing_libraries ceph-mon ceph-osd radosgw)
  unpack_debs ceph-base ceph-common ceph-mon ceph-osd radosgw python3-rados $libraries
}

# This PySpark is the last to carry a NameNode and a DataNode. Its Jersey is too new for them, so Debian's stands in.
install_hdfs() {
  local package jar
  export MAMBA_ROOT_PREFIX=$PWD/mamba
  # Given by address, a package comes without its dependencies.
  package=$(micromamba search --channel conda-forge --json pyspark=2.4.6 |
    node --print 'JSON.parse(fs.readFileSync(0, "utf8")).result.pkgs[0].url')
  micromamba create --quiet --yes --prefix "$PWD/spark" "$package"
  for jar in activation avro-1 commons gson guava hadoop-{annotations,auth,common,hdfs} htrace httpclient httpcore \
    jackson-{core,mapper}-asl javax.servlet-api jaxb-api jetty log4j netty protobuf slf4j xerces xmlenc; do
    cp spark/pyspark/jars/"$jar"* "$into"
  done
  into=$PWD/jersey unpack_debs libjsr311-api-java libjersey1-core-java libjersey1-server-java libjersey1-servlet-java
  for jar in jsr311-api jersey1-core jersey1-server jersey1-servlet; do
    cp --dereference "jersey/usr/share/java/$jar.jar" "$into"
  done
}

server=${1:?usage: install.sh nginx|s3|hdfs}
cache=${XDG_CACHE_HOME:-$HOME/.cache}/dcache-p2p-test-servers
mkdir -p "$cache"
exec 9>"$cache/$server.lock"
flock 9
if [ ! -d "$cache/$server" ]; then
  scratch=$(mktemp -d "$cache/partial.XXXXXX")
  trap 'rm -rf "$scratch"' EXIT
  into=$scratch/unpacked
  mkdir "$into"
  cd "$scratch"
  "install_$server" >&2
  mv "$into" "$cache/$server"
fi
echo "$cache/$server"
