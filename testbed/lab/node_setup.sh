#!/bin/sh
# Runs in the node after each boot: what a distribution's packages and init would do.
# Usage: node_setup.sh VENV ADDRESS
set -eu
venv=$1

modprobe -a virtio_net virtio_blk crc32c_generic ext4
ip address add "$2/24" dev eth0
ip link set eth0 up

for user in nova libvirt-qemu; do
    getent group $user || groupadd --system $user
    getent passwd $user || useradd --system --no-log-init -g $user -d /var/lib/$user $user
done

# The disk holds what must survive a power cut: the ledger, servers and domains.
mkdir -p /disk /var/log/lab /run/libvirt
mount /dev/vda /disk
mount -t 9p -o trans=virtio,version=9p2000.L logs /var/log/lab
for directory in /var/lib/nova /etc/libvirt /var/cache/libvirt /etc/udev/rules.d; do
    mkdir -p /disk$directory $directory
    mount --bind /disk$directory $directory
done
install -d -o nova -g nova /var/lib/nova /var/lib/nova/instances

# As at any boot, udev meets the disks that the kernel has already found.
/lib/systemd/systemd-udevd --daemon 2>> /var/log/lab/udevd.log
: > /run/udev-monitor
setsid udevadm monitor --udev --property --subsystem-match=block \
    | tee -a /var/log/lab/udev-events.log > /run/udev-monitor &
until grep -q UDEV /run/udev-monitor; do
    sleep 0.1
done
udevadm trigger --action=add --subsystem-match=block
udevadm settle

mkdir -p /etc/nova
cp -r "$venv/etc/nova/rootwrap.d" /etc/nova/
cat > /etc/nova/rootwrap.conf <<END
[DEFAULT]
filters_path = /etc/nova/rootwrap.d
exec_dirs = $venv/bin,/usr/sbin,/usr/bin
END
cat > /etc/sudoers.d/nova <<END
Defaults:nova secure_path="$venv/bin:/usr/sbin:/usr/bin", !use_pty
nova ALL = (root) NOPASSWD: $venv/bin/nova-rootwrap /etc/nova/rootwrap.conf *
END

cat > /etc/libvirt/libvirtd.conf <<END
unix_sock_group = "nova"
unix_sock_rw_perms = "0770"
auth_unix_rw = "none"
auth_unix_ro = "none"
keepalive_interval = -1
END
cat > /etc/libvirt/qemu.conf <<END
user = "root"
group = "root"
dynamic_ownership = 0
security_driver = "none"
stdio_handler = "file"
cgroup_controllers = []
namespaces = []
END
# Libvirt and nova probe every emulator that they find, which is slow here.
find /usr/bin -maxdepth 1 -name 'qemu-system-*' ! -name '*-x86_64' -delete
# Firmware that only halts. A real one, emulated twice over, would take all the CPU.
head -c 262144 /dev/zero | tr '\0' '\364' > /usr/share/seabios/bios-256k.bin
setsid libvirtd >> /var/log/lab/libvirtd.log 2>&1 &
