# Starts a NameNode and a DataNode. Sourced by serve.sh.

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
dfs.namenode.http-address $address:50070
dfs.namenode.datanode.registration.ip-hostname-check false
dfs.datanode.hostname $address
dfs.datanode.address $address:50010
dfs.datanode.ipc.address $address:50020
dfs.datanode.http.address $address:50075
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
daemon datanode "${java[@]}" $package.datanode.DataNode
# Only a write shows that the two have found each other.
await_reply --upload-file "$conf/core-site.xml" \
  "http://$address:50070/webhdfs/v1/ready?op=CREATE&overwrite=true&user.name=$(id -un)"
