"""The node's kernel as an NFS server on loopback, and as its client."""

from testbed.lab.nodes import node

MOUNT = "/var/lib/nova/shared"
_EXPORT = "/run/export"


def start(size_gb: int) -> None:
    """The export is a tmpfs, whose size can be set at will."""
    node.guest.run(
        f"""set -e
        modprobe -a nfsd nfsv4
        mountpoint -q /proc/fs/nfsd || mount -t nfsd nfsd /proc/fs/nfsd
        install -d -o nova -g nova {_EXPORT} {MOUNT}
        mount -t tmpfs -o size={size_gb}G,uid=$(id -u nova),mode=755 tmpfs {_EXPORT}
        exportfs -o rw,fsid=0,no_root_squash,no_subtree_check 127.0.0.1:{_EXPORT}
        setsid rpc.mountd --foreground -N 2 -N 3 > /dev/null 2>&1 &
        echo $! > /run/mountd.pid
        rpc.nfsd --host 127.0.0.1 -N 3 --grace-time 10 --lease-time 10 2
        """
    )
    mount()


def resize(size_gb: int) -> None:
    node.guest.run(f"mount -o remount,size={size_gb}G {_EXPORT}")


def mount() -> None:
    node.guest.run(f"mount -t nfs4 127.0.0.1:/ {MOUNT}")


def unmount() -> None:
    node.guest.run(f"! mountpoint -q {MOUNT} || umount -l {MOUNT}")


def stop() -> None:
    unmount()
    node.guest.run(
        f"exportfs -ua; rpc.nfsd 0; kill $(cat /run/mountd.pid); umount -l {_EXPORT}"
    )
