# Starts a NameNode and its DataNodes. Sourced by serve.sh.

read -r -a datanodes <<<"${DATANODES:-$address}"

conf=$state/conf
# Hadoop insists on these folders, though WebHDFS needs nothing in them.
mkdir -p "$conf/webapps/datanode" "$conf/webapps/hdfs" "$conf/webapps/static"

# Turns lines of NAME VALUE into a Hadoop configuration file.
site_file() {
  sed -E -e 's|(\S+) (.*)|<property><name>\1</name><value>\2</value></property>|' \
    -e '1i<configuration>' -e '$a</configuration>' >"$conf/$1-site.xml"
}

site_file core <<EOF
fs.defaultFS hdfs://$address:8020
hadoop.tmp.dir $state/data
EOF
site_file hdfs <<EOF
dfs.replication 1
dfs.blocksize $((8 << 20))
dfs.namenode.rpc-address $address:8020
dfs.namenode.rpc-bind-host $([ ${#datanodes[@]} = 1 ] && echo "$address" || echo 0.0.0.0)
dfs.namenode.http-address $address:50070
dfs.namenode.datanode.registration.ip-hostname-check false
dfs.namenode.safemode.min.datanodes ${#datanodes[@]}
dfs.namenode.safemode.extension 0
EOF
cat >"$conf/log4j.properties" <<EOF
log4j.rootLogger = WARN, console
log4j.appender.console = org.apache.log4j.ConsoleAppender
log4j.appender.console.layout = org.apache.log4j.SimpleLayout
EOF

export LC_ALL=C.UTF-8
java=(java -classpath "$conf:$home/*" -Djava.io.tmpdir="$state" -Djava.net.preferIPv4Stack=true
  -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -Xmx512m)
package=org.apache.hadoop.hdfs.server

"${java[@]}" $package.namenode.NameNode -format -nonInteractive >"$state/format.log" 2>&1
daemon namenode "${java[@]}" $package.namenode.NameNode
for host in "${datanodes[@]}"; do
  # A NameNode knows a DataNode by the address that it calls from, which on one machine is the address that it calls.
  # The shell outlives the DataNode, so that a test may kill that without ending the cluster.
  daemon "$host" bash -c '"$@" & echo $! >"$0"; sleep infinity' "$state/$host.pid" \
    "${java[@]}" $package.datanode.DataNode -Ddfs.namenode.rpc-address="$host:8020" \
    -Ddfs.datanode.{hostname="$host",data.dir="$state/data/$host"} \
    -Ddfs.datanode.{address="$host:50010",ipc.address="$host:50020",http.address="$host:50075"}
done
# Only a write shows that they have all found each other.
await_reply --upload-file "$conf/core-site.xml" \
  "http://$address:50070/webhdfs/v1/ready?op=CREATE&overwrite=true&user.name=$(id -un)"
