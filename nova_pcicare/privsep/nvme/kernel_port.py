"""The command interface on the kernel's ``nvme`` driver.

Names under /dev change hands at any rebind. So each node is opened once, is then
confirmed to be this drive's, and is only ever used through that descriptor.
"""

from __future__ import annotations

from collections.abc import Collection
import contextlib
import errno
import fcntl
import functools
import os
import pathlib
import time

from nova_pcicare import errors
from nova_pcicare.hardware import disk_users
from nova_pcicare.hardware.nvme import pages, port
from nova_pcicare.privsep import disk as disks
from nova_pcicare.privsep import pci
from nova_pcicare.privsep.nvme import controller_memory, ioctl, retries

_SYS = pathlib.Path("/sys")
_IDENTIFY = port.Command("Identify", 0x06, 0, (1,), bytes(pages.IDENTIFY_BYTES))
_SCAN_SECONDS = 30.0
# Callers may ask for no other driver.
_DRIVERS = ("", "nvme", "vfio-pci", "pci-stub", "uio_pci_generic")


def _node(descriptor: int, kind: str) -> pathlib.Path:
    """Return the sysfs link to what a descriptor really has open."""
    number = os.fstat(descriptor).st_rdev
    return _SYS / "dev" / kind / f"{os.major(number)}:{os.minor(number)}"


def _serial(descriptor: int) -> str:
    send = functools.partial(ioctl.submit, descriptor, ioctl.ADMIN)
    return pages.Controller.decode(retries.submit(send, _IDENTIFY).data).serial


class KernelPort:
    def __init__(self, function: pci.Function) -> None:
        self._function = function
        self._held: int | None = None
        self._serial = ""
        self._disks: dict[int, int] = {}

    def binding(self) -> tuple[str, str]:
        driver, override = self._function.binding()
        _require_known(driver)
        return driver, override

    def bind(self, driver: str, override: str) -> None:
        _require_known(driver)
        self._function.bind(driver, override)
        if driver == "nvme":
            self._live_controller()

    def open(self) -> None:
        _, override = self.binding()
        self._function.require_idle()
        self._function.bind("nvme", override)
        directory = self._live_controller()
        self._held = _open(directory.name, os.O_RDONLY)
        if _node(self._held, "char").resolve() != directory.resolve():
            self.close()
            raise disks.missing(directory.name)
        self._serial = _serial(self._held)

    def close(self) -> None:
        while self._disks:
            os.close(self._disks.popitem()[1])
        if self._held is not None:
            held, self._held = self._held, None
            os.close(held)

    def claim(self, nsids: Collection[int]) -> None:
        # A format can make the kernel replace a disk.
        kept = {
            nsid
            for nsid, disk in self._disks.items()
            if nsid in nsids and _node(disk, "block").exists()
        }
        if kept == set(nsids) == set(self._disks):
            return
        for nsid in set(self._disks) - kept:
            os.close(self._disks.pop(nsid))
        fcntl.ioctl(self._controller, ioctl.RESCAN)
        if not pci.wait_until(lambda: self._shows(nsids), _SCAN_SECONDS):
            if set(self._names()) == set(nsids):
                raise disks.missing(min(self._names().values()))
            raise errors.CleanFailed(
                f"The drive has the namespaces {sorted(nsids)}, but the kernel shows "
                f"disks for {sorted(self._names())}. See the kernel's log."
            )
        for nsid, name in self._names().items():
            if nsid not in self._disks:
                self._disks[nsid] = self._open_disk(nsid, name)

    def await_disks(self, nsids: Collection[int]) -> None:
        def linked() -> bool:
            # Udev links each disk's number after it has made the disk's other links.
            links = {link.resolve().name for link in disks.DEV.glob("block/*")}
            return not links or links >= set(self._names().values())

        # The kernel shows no disk at all for some kinds of namespace.
        pci.wait_until(lambda: self._shows(nsids) and linked(), _SCAN_SECONDS)
        for name in self._names().values():
            if not (disks.DEV / name).exists():
                raise disks.missing(name)

    def relative(self) -> str | None:
        function = self._function
        for other in (function.parent(), *function.children()):
            if other:
                return other.address
        ours = (_node(self._controller, "char") / "subsysnqn").read_bytes()
        for name in pci.DEVICES.glob("*/nvme/*/subsysnqn"):
            address = name.parents[2].name
            # Other drives come and go while they are being cleaned.
            with contextlib.suppress(OSError):
                serial = pages.text(name.with_name("serial").read_bytes())
                same = name.read_bytes() == ours and serial == self._serial
                if same and address != function.address:
                    return address
        return None

    def admin(self, command: port.Command) -> port.Completion:
        return ioctl.submit(self._controller, ioctl.ADMIN, command)

    def io(self, command: port.Command) -> port.Completion:
        if command.nsid not in self._disks:
            raise errors.CleanFailed(f"Namespace {command.nsid} is not attached.")
        return ioctl.submit(self._disks[command.nsid], ioctl.IO, command)

    def disk(self, nsid: int) -> int | None:
        return self._disks.get(nsid)

    def clear_memory(self) -> list[str]:
        return controller_memory.clear(self._function)

    @property
    def _controller(self) -> int:
        if self._held is None:
            raise errors.HostFault(
                "privsep", "The privileged daemon restarted during the clean."
            )
        return self._held

    def _live_controller(self) -> pathlib.Path:
        def live() -> list[pathlib.Path]:
            with contextlib.suppress(OSError):
                states = self._function.path.glob("nvme/*/state")
                return [one.parent for one in states if one.read_text() == "live\n"]
            return []

        pci.wait_until(live, pci.RETURN_SECONDS)
        for directory in live():
            return directory
        raise errors.CleanFailed(
            f"The controller did not come up within {pci.RETURN_SECONDS:.0f} s. See "
            "the kernel's log; a drive that is gone after a reset needs a power cycle."
        )

    def _names(self) -> dict[int, str]:
        """Map namespace IDs to disks. The number in a disk's name is not the ID."""
        names = {}
        for name in disk_users.disks(self._function.address):
            with contextlib.suppress(OSError):
                names[int((_SYS / "block" / name / "nsid").read_text())] = name
        return names

    def _shows(self, nsids: Collection[int]) -> bool:
        names = self._names()
        return set(names) == set(nsids) and all(
            (disks.DEV / name).exists() for name in names.values()
        )

    def _open_disk(self, nsid: int, name: str) -> int:
        # The kernel refuses O_EXCL while anything in any container has the disk or
        # a partition mounted or claimed, and refuses them while we have it.
        try:
            disk = _open(name, os.O_RDWR | os.O_EXCL | os.O_DIRECT)
        except OSError as error:
            if error.errno != errno.EBUSY:
                raise
            raise disks.busy(name) from error
        with contextlib.ExitStack() as undo:
            undo.callback(os.close, disk)
            if (
                _node(disk, "block").resolve().name != self._names().get(nsid)
                or fcntl.ioctl(disk, ioctl.NAMESPACE_ID) != nsid
                or _serial(disk) != self._serial
            ):
                raise disks.missing(name)
            undo.pop_all()
        # Cached writes must not land after the erase. A drive that is busy with a
        # sanitize refuses the flush.
        with contextlib.suppress(OSError):
            os.fsync(disk)
        return disk


def _open(name: str, flags: int) -> int:
    """Open a node, which lags a moment behind its entry in sysfs."""
    for _ in range(100):
        try:
            return os.open(disks.DEV / name, flags)
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENXIO):
                raise
        time.sleep(0.05)
    raise disks.missing(name)


def _require_known(driver: str) -> None:
    if driver not in _DRIVERS:
        raise errors.DeviceUnfit(
            f"A drive cannot be taken from or given to the driver {driver!r}. Bind it "
            f"to one of {', '.join(filter(None, _DRIVERS))}."
        )
