#!/bin/sh
# Process 1 of new mount and PID namespaces on the node, as in Kolla's nova_compute.
# Its image is the node's root file system, without anything that is mounted on that.
# Usage: container_setup.sh METRICS_DIRECTORY
set -eu

mkdir layers
mount -t tmpfs -o mode=755 tmpfs layers
cd layers
mkdir upper work root
mount -t overlay -o lowerdir=/,upperdir=upper,workdir=work overlay root
mount -t proc proc root/proc
mount -t tmpfs -o mode=755 tmpfs root/run

# What the manual lists, and libvirt's socket, which nova needs by itself.
for shared in /var/lib/nova /dev /sys /etc/udev/rules.d "$1" /run/libvirt; do
    mkdir -p "root$shared"
    mount --rbind "$shared" "root$shared"
done

# A device cgroup that allows everything, as a privileged container's does.
mkdir root/run/devices
mount -t cgroup -o devices cgroup root/run/devices
mkdir -p root/run/devices/container
echo a > root/run/devices/container/devices.allow
cat > root/run/join <<'END'
#!/bin/sh
echo $$ > /run/devices/container/cgroup.procs && exec "$@"
END
chmod 755 root/run/join

cd root
pivot_root . mnt
umount --lazy /mnt

echo ready
# A shell reaps orphans while it waits.
sleep infinity
