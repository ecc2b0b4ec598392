#!/bin/sh
# Has podman start a privileged container on the node, as installers do for nova_compute.
# Its image is the node's root file system, without anything that is mounted on that.
# Usage: podman_setup.sh DIRECTORY METRICS_DIRECTORY
set -eu
home=$1
metrics=$2

# The node has no systemd, and its root cannot hold another overlay's upper layer.
mkdir -p /etc/containers
cat > /etc/containers/containers.conf <<END
[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
runtime = "crun"
END
cat > /etc/containers/storage.conf <<END
[storage]
driver = "vfs"
graphroot = "/run/podman-storage"
runroot = "/run/containers/storage"
END

install -d -o nova "$metrics"
mkdir -p "$home/layers"
mount -t tmpfs -o mode=755 tmpfs "$home/layers"
cd "$home/layers"
mkdir upper work root
mount -t overlay -o lowerdir=/,upperdir=upper,workdir=work overlay root
cd /

# What the manual lists, and libvirt's socket, which nova needs by itself.
set --
for shared in /var/lib/nova /dev /sys /etc/udev/rules.d "$metrics" /run/libvirt; do
    set -- "$@" --volume "$shared:$shared"
done
# A shell reaps orphans while it waits.
podman run --detach --name nova_compute --privileged --network host --uts host \
    --cgroupns host --log-driver none "$@" --rootfs "$home/layers/root" \
    sh -c 'sleep infinity; exit'
podman inspect --format '{{.State.Pid}}' nova_compute > "$home/pid"
