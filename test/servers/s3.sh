# Starts Ceph's S3 gateway on one monitor and one OSD, which talk over loopback. Sourced by serve.sh.

triplet=$(uname -m)-linux-gnu
libraries=$home/usr/lib/$triplet
export PATH=$home/usr/bin:$PATH
export LD_LIBRARY_PATH=$libraries:$libraries/ceph:$home/lib/$triplet
export CEPH_CONF=$state/ceph.conf
cluster_id=$(</proc/sys/kernel/random/uuid)
osd_id=$(</proc/sys/kernel/random/uuid)
monitor=v2:127.0.0.1:3300

mkdir "$state/mon" "$state/osd" "$state/rgw"
cat >"$CEPH_CONF" <<EOF
[global]
fsid = $cluster_id
mon_host = $monitor
public_addr = 127.0.0.1
cluster_addr = 127.0.0.1
ms_bind_msgr1 = false
ms_mon_client_mode = crc

# The daemons trust one another. S3 signatures are checked all the same.
$(for party in client cluster service; do echo "auth_${party}_required = none"; done)
keyring = /dev/null

# Nothing outside the state folder is written, and nothing is installed.
$(for daemon in mon osd rgw; do echo "${daemon}_data = $state/$daemon"; done)
run_dir = $state
crash_dir = $state
admin_socket =
log_file = $state/ceph-\$name.log
mon_cluster_log_file = /dev/null
plugin_dir = $libraries/ceph
erasure_code_dir = $libraries/ceph/erasure-code
osd_class_dir = $libraries/rados-classes

# The smallest cluster that works, which starts in a second.
osd_objectstore = memstore
memstore_device_bytes = $((4 << 30))
$(for count in size pg_num pgp_num; do echo "osd_pool_default_$count = 1"; done)
osd_pool_default_pg_autoscale_mode = off
osd_crush_chooseleaf_type = 0
mon_data_avail_crit = 0
paxos_min_wait = 0.01
paxos_propose_interval = 0.01

rgw_frontends = beast endpoint=$address:7480
rgw_thread_pool_size = 32
EOF

{
  monmaptool --create --fsid "$cluster_id" --addv only "[$monitor]" "$state/monmap"
  ceph-mon --id only --mkfs --monmap "$state/monmap"
  daemon mon ceph-mon --id only --foreground
  # The ceph command would need a further handful of Python packages.
  PYTHONPATH=$home/usr/lib/python3/dist-packages timeout 60 /usr/bin/python3 -c "
import rados
cluster = rados.Rados(conffile='')
cluster.connect()
status, _, message = cluster.mon_command('{\"prefix\": \"osd new\", \"uuid\": \"$osd_id\"}', b'')
assert status == 0, message"
  ceph-osd --id 0 --mkfs --osd-uuid "$osd_id" 2>&1
  daemon osd ceph-osd --id 0 --foreground
  for user in owner guest; do
    timeout 60 radosgw-admin user create --uid $user --display-name $user --access-key $user --secret hush-$user
  done
} >"$state/setup.log"
daemon gateway radosgw --name client.rgw --foreground
await_reply "http://$address:7480/"
