"""Recognises data that someone may want, by its magic bytes alone.

Nothing is parsed, because this runs with privilege on bytes that a tenant wrote.
"""

from collections.abc import Callable

_KIB = 1024
_MD = bytes.fromhex("fc4e2ba9")
_ZFS = bytes.fromhex("0cb1ba0000000000")

# The boot sector's mark comes last: several of the others have it too.
_AT_START: tuple[tuple[str, bytes, tuple[int, ...]], ...] = (
    ("LVM physical volume", b"LABELONE", (0, 512, 1024, 1536)),
    ("Ceph BlueStore device", b"bluestore block device", (0,)),
    ("LUKS volume", b"LUKS\xba\xbe", (0,)),
    ("md RAID member", _MD, (0, 4 * _KIB)),
    ("XFS file system", b"XFSB", (0,)),
    ("btrfs file system", b"_BHRfS_M", (64 * _KIB + 64,)),
    ("F2FS file system", bytes.fromhex("1020f5f2"), (_KIB,)),
    ("NTFS file system", b"NTFS    ", (3,)),
    ("GFS2 file system", bytes.fromhex("01161970"), (64 * _KIB,)),
    ("OCFS2 file system", b"OCFSV2", (_KIB, 2 * _KIB, 4 * _KIB, 8 * _KIB)),
    ("ISO 9660 file system", b"CD001", (32 * _KIB + 1,)),
    ("ZFS pool member", _ZFS, tuple(range(128 * _KIB, 256 * _KIB, _KIB))),
    ("bcache device", bytes.fromhex("c68573f64e1a"), (4 * _KIB + 24,)),
    ("swap area", b"SWAPSPACE2", (4 * _KIB - 10, 64 * _KIB - 10)),
    ("GPT partition table", b"EFI PART", (512, 4 * _KIB)),
    ("ext2, ext3 or ext4 file system", b"\x53\xef", (_KIB + 56,)),
    ("partition table or FAT file system", b"\x55\xaa", (510,)),
)


def find(read: Callable[[int, int], bytes], size: int) -> str | None:
    """Name the signature on a disk, given a way to read (offset, length)."""
    head = read(0, 256 * _KIB)
    for name, magic, offsets in _AT_START:
        if any(head.startswith(magic, offset) for offset in offsets):
            return name
    # md's metadata versions 0.90 and 1.0 lie near the end.
    for alignment, back in ((64 * _KIB, 64 * _KIB), (4 * _KIB, 8 * _KIB)):
        offset = size - size % alignment - back
        if offset > 0 and read(offset, len(_MD)) == _MD:
            return "md RAID member"
    return None
