#!/busybox sh
# shellcheck shell=dash
# First process of a guest: the host's root, read-only, under a tmpfs overlay.
set -e
/busybox mkdir -p /bin /host /memory /merged
/busybox --install -s /bin
for module in /*.ko; do
    insmod "$module"
done
mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000 host /host
mount -t tmpfs -o mode=755 tmpfs /memory
mkdir /memory/upper /memory/work
mount -t overlay -o lowerdir=/host,upperdir=/memory/upper,workdir=/memory/work \
    overlay /merged

mount -t proc proc /merged/proc
mount -t sysfs sysfs /merged/sys
mount -t cgroup2 cgroup2 /merged/sys/fs/cgroup
mount -t devtmpfs devtmpfs /merged/dev
mount -t tmpfs -o mode=755 tmpfs /merged/run
mkdir -p /merged/dev/pts /merged/dev/shm /merged/run/lock /merged/usr/lib/modules
mount -t devpts devpts /merged/dev/pts
mount -t tmpfs tmpfs /merged/dev/shm
ln -s /proc/self/fd /merged/dev/fd
mount -o bind "/host$(cat /kernel-tree)/lib/modules" /merged/usr/lib/modules
cp /guest_agent.py /merged/run/

# The kernel passes guest_name from its command line. Libvirt stalls unless the
# name resolves.
hostname "${guest_name:?}"
rm -f /merged/etc/hosts /merged/etc/resolv.conf
echo "127.0.0.1 localhost $guest_name" > /merged/etc/hosts
ip link set lo up

export PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME=/root LANG=C.UTF-8
# A shell stays as process 1, to reap orphans.
exec switch_root /merged /bin/sh -c '/usr/bin/python3 -IS /run/guest_agent.py; exit'
