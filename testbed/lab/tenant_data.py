"""What tenants put on drives, made by the real tools in a guest that has no udev."""

import functools
import tempfile

from testbed.lab import debian
from testbed.lab.guest import Controller, Guest, Namespace

PACKAGES = ["bcache-tools", "btrfs-progs", "e2fsprogs", "fdisk", "lvm2", "mdadm"]
SIZE_MIB = 32
#: Ubuntu's cloud images have this label, so a host may have it too.
LABEL = "cloudimg-rootfs"
SECRET = "a tenant's bytes"

_EXT4 = f"mkfs.ext4 -qF -L {LABEL} -d /run/files"
#: Each is a script that has two disks, $1 and $2.
_RECIPES = {
    "lvm": f"""
        printf 'label: gpt\\n,8M\\n,\\n' | sfdisk -q $1
        {_EXT4} ${{1}}p1
        vgcreate -q --devices ${{1}}p2,$2 tenant ${{1}}p2 $2
        lvcreate -q --devices ${{1}}p2,$2 --noudevsync -Zn -l 100%FREE -n data tenant
        {_EXT4} /dev/dm-0
        dmsetup remove --noudevsync tenant-data""",
    "md": f"""
        printf 'label: dos\\n,\\n' | sfdisk -q $2
        mdadm -qC /dev/md7 -R -l1 -n2 --assume-clean --homehost=tenant $1 ${{2}}p1
        {_EXT4} /dev/md7
        mdadm -qS /dev/md7""",
    "bcache and btrfs": f"""
        printf 'label: dos\\n,16M\\n,\\n' | sfdisk -q $1
        make-bcache --bucket 64k -C ${{1}}p1 -B ${{1}}p2
        mkfs.btrfs -q --mixed -L {LABEL} $2""",
}


@functools.cache
def images() -> dict[str, list[bytes]]:
    """Return the contents of two disks for each recipe."""
    debian.install(PACKAGES)
    drives = {
        name: Controller(str(number), [Namespace(SIZE_MIB)] * 2)
        for number, name in enumerate(_RECIPES)
    }
    with (
        tempfile.TemporaryDirectory(prefix="pcicare-tenant-") as directory,
        Guest(directory, list(drives.values()), memory_mib=512) as guest,
    ):
        guest.run("modprobe -a dm-mod raid1")
        guest.write("/run/files/secret", SECRET)
        for name, drive in drives.items():
            controller = f"/sys/bus/pci/devices/{guest.address(drive)}/nvme/*"
            disks = f"basename -a {controller}/nvme*n? | sed 's/c[0-9]*//; s,^,/dev/,'"
            guest.run(f"set -e -- $({disks}); {_RECIPES[name]}; sync")
        return {
            name: [guest.backing_file(drive, index).read_bytes() for index in (0, 1)]
            for name, drive in drives.items()
        }
