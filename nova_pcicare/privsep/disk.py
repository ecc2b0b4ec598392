"""One of a PCI function's disks, held exclusively and only for reading."""

from collections.abc import Iterator
import contextlib
import errno
import os
import pathlib

from nova_pcicare import errors
from nova_pcicare.hardware import disk_users

DEV = pathlib.Path("/dev")
_SYS = pathlib.Path("/sys")


def busy(name: str) -> errors.DeviceBusy:
    user = disk_users.disk_user(name) or (
        f"/dev/{name} is open exclusively, or mounted outside this container"
    )
    return errors.DeviceBusy(f"The host uses the drive: {user}.")


def missing(name: str) -> errors.HostFault:
    return errors.HostFault(
        "dev",
        f"/dev/{name} is missing or is another device, so it was left alone. In a "
        "container, share the host's /dev.",
    )


@contextlib.contextmanager
def opened(address: str, name: str) -> Iterator[int]:
    if name not in disk_users.disks(address):
        raise errors.DeviceBusy(f"{name!r} is no longer a disk of {address}.")
    # The kernel refuses O_EXCL while anything in any container has the disk or a
    # partition mounted or claimed.
    try:
        descriptor = os.open(DEV / name, os.O_RDONLY | os.O_EXCL)
    except OSError as error:
        errors.raise_if_not_permitted(error)
        raise (busy if error.errno == errno.EBUSY else missing)(name) from error
    try:
        number = os.fstat(descriptor).st_rdev
        node = _SYS / "dev/block" / f"{os.major(number)}:{os.minor(number)}"
        if node.resolve().name != name:
            raise missing(name)
        # Pages from an earlier read may be older than what a guest wrote.
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
        yield descriptor
    except OSError as error:
        raise errors.CleanFailed(f"/dev/{name} cannot be read: {error}.") from error
    finally:
        os.close(descriptor)


def size(descriptor: int) -> int:
    return os.lseek(descriptor, 0, os.SEEK_END)
