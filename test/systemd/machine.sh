#!/bin/bash
# Boots a real systemd as process 1 of a throwaway machine, runs a command in its checkout, and returns its status.
# Usage: machine.sh COMMAND...   Needs root and a cgroup2 mount.
#
# The machine has its own processes, loopback, cgroups, /dev, /run and /home, and its changes to /etc and /var are lost.
# It loads none of the host's units. Its users are alice and bob, who are in the group "lab", and carol.
set -euo pipefail
umask 022

checkout=$(realpath "$(dirname "$0")/../..")
units=/run/machine/units

make_file_systems() {
  mount --no-mtab -t tmpfs -o mode=755 tmpfs /run
  mkdir -p /run/machine/{bin,checkout,dev,empty,etc,work} "$units"
  # Either may be in a home directory.
  mount --bind "$checkout" /run/machine/checkout
  touch /run/machine/bin/node
  mount --bind "$(command -v node)" /run/machine/bin/node
  mount -t overlay -o lowerdir=/etc,upperdir=/run/machine/etc,workdir=/run/machine/work overlay /etc
  for directory in /home /srv /var/{cache,lib,log,tmp}; do mount -t tmpfs -o mode=755 tmpfs "$directory"; done
  chmod 1777 /var/tmp
  mount --bind -o ro /proc/sys /proc/sys
  mount -t sysfs -o ro sysfs /sys
  mount -t cgroup2 cgroup2 /sys/fs/cgroup
  mount -t tmpfs -o mode=755 tmpfs /run/machine/dev
  cp -a /dev/{null,zero,full,random,urandom,tty,fd,stdin,stdout,stderr} /run/machine/dev
  mkdir /run/machine/dev/shm
  mount --move /run/machine/dev /dev
  mount -t tmpfs tmpfs /dev/shm
  mount --make-rshared /
}

make_users() {
  groupadd lab
  for user in alice bob; do useradd --create-home --groups lab "$user"; done
  useradd --create-home carol
  chmod 700 /home/*
}

make_units() {
  rm -rf /etc/systemd/{system,user}/* /etc/dcache-p2p
  systemd-id128 new >/etc/machine-id
  for target in sysinit basic multi-user network-online; do echo '[Unit]' >"$units/$target.target"; done
  printf '[Unit]\nWants=systemd-journald.service multi-user.target\n' >"$units/default.target"
  cp /lib/systemd/system/systemd-journald.socket "$units"
  printf '[Journal]\nReadKMsg=no\nAudit=\n' >/etc/systemd/journald.conf
  cat >"$units/systemd-journald.service" <<UNIT
[Unit]
Requires=systemd-journald.socket
After=systemd-journald.socket
DefaultDependencies=no
[Service]
Type=notify
ExecStart=/lib/systemd/systemd-journald
StandardOutput=null
UNIT
  # What logind would start at a login.
  cat >"$units/user@.service" <<UNIT
[Service]
Type=notify
User=%i
Delegate=yes
RuntimeDirectory=user/%i
RuntimeDirectoryMode=0700
Environment=XDG_RUNTIME_DIR=/run/user/%i
ExecStart=/lib/systemd/systemd --user
UNIT
}

if [ "${1:-}" = --boot ] && [ $$ = 1 ]; then
  make_file_systems
  make_users
  make_units
  exec env -i container=test SYSTEMD_GENERATOR_PATH=/run/machine/empty \
    SYSTEMD_UNIT_PATH="/run/systemd/transient:/etc/systemd/system:/run/systemd/system:$units" /lib/systemd/systemd --system
fi

cgroup=$(findmnt --noheadings --first-only -t cgroup2 -o TARGET)$(sed -n 's/^0:://p' /proc/self/cgroup)/dcache-p2p-test-$$
mkdir "$cgroup"
power_off() {
  echo 1 >"$cgroup/cgroup.kill"
  wait
  while grep -q 'populated 1' "$cgroup/cgroup.events"; do sleep 0.05; done
  find "$cgroup" -depth -type d -delete
} 2>/dev/null
trap power_off EXIT

(
  echo "$BASHPID" >"$cgroup/cgroup.procs"
  exec unshare --cgroup --ipc --mount --net --pid --uts --mount-proc --fork --kill-child "$0" --boot
) &
machine=$!

inside() {
  nsenter --all --target "$(pgrep --parent "$machine")" env --chdir /run/machine/checkout PATH="/run/machine/bin:$PATH" "$@"
}
until [ "$(inside systemctl is-system-running 2>/dev/null)" = running ]; do
  if ((SECONDS > 30)) || ! kill -0 "$machine"; then
    echo 'systemd did not boot' >&2
    exit 1
  fi
  sleep 0.05
done
inside "$@"
