"""One PCI function in sysfs: its driver and its users."""

from collections.abc import Callable
import pathlib
import re
import time

from nova_pcicare import errors
from nova_pcicare.hardware import disk_users

DEVICES = pathlib.Path("/sys/bus/pci/devices")
STORAGE_CLASS = "01"
NVME_CLASS = "010802"
VFIO = "vfio-pci"
RETURN_SECONDS = 60.0

_INTERFACE_UP = 0x1


def wait_until(condition: Callable[[], object], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return True


def functions() -> list["Function"]:
    return [Function(path.name) for path in sorted(DEVICES.glob("*"))]


class Function:
    def __init__(self, address: str) -> None:
        self.address = address
        self.path = DEVICES / address

    def read(self, attribute: str) -> str:
        try:
            return (self.path / attribute).read_text(errors="replace").strip()
        except FileNotFoundError:
            return ""

    @property
    def pci_class(self) -> str:
        return self.read("class").removeprefix("0x")

    def config(self, size: int) -> bytes:
        with (self.path / "config").open("rb", buffering=0) as config:
            return config.read(size).ljust(size, b"\0")

    def parent(self) -> "Function | None":
        link = self.path / "physfn"
        return Function(link.resolve().name) if link.exists() else None

    def children(self) -> list["Function"]:
        links = sorted(self.path.glob("virtfn*"))
        return [Function(link.resolve().name) for link in links]

    def interfaces(self) -> dict[str, pathlib.Path]:
        found = (*self.path.glob("net/*"), *self.path.glob("virtio*/net/*"))
        return {path.name: path for path in found}

    def binding(self) -> tuple[str, str]:
        link = self.path / "driver"
        override = self.read("driver_override")
        return (
            link.resolve().name if link.exists() else "",
            "" if override == "(null)" else override,
        )

    def group_members(self) -> list["Function"]:
        """List the other functions in its IOMMU group."""
        links = sorted(self.path.glob("iommu_group/devices/*"))
        return [Function(link.name) for link in links if link.name != self.address]

    def is_in_a_guest(self) -> bool:
        # VFIO enables a function while a process has it.
        return "vfio" in self.binding()[0] and self.read("enable") != "0"

    def can_use_vfio(self) -> bool:
        loaded = (DEVICES.parent / "drivers" / VFIO).exists()
        return loaded and (self.path / "iommu_group").exists()

    def require_idle(self) -> None:
        if self.is_in_a_guest():
            raise errors.DeviceBusy(
                f"A guest or another process has {self.address} open through VFIO."
            )
        user = disk_users.host_user(self.address)
        if user:
            raise errors.DeviceBusy(f"The host uses the drive: {user}.")
        for name, path in self.interfaces().items():
            if int((path / "flags").read_text(), 16) & _INTERFACE_UP:
                raise errors.DeviceBusy(
                    f"The host's interface {name} is up on {self.address}. Take it "
                    "down, and keep the host's network manager away from it."
                )

    def bind(self, driver: str, override: str) -> None:
        """Bind to that driver, or to none, and leave that ``driver_override``."""
        for name in (driver, override):
            if not re.fullmatch(r"(\w[\w-]{0,63})?", name, re.ASCII):
                raise errors.CleanFailed(f"{name!r} is not the name of a driver.")
        if self.binding()[0] != driver:
            self._change_driver(driver)
        if self.binding()[1] != override:
            self._set_override(override)

    def _set_override(self, driver: str) -> None:
        (self.path / "driver_override").write_text(f"{driver}\n")

    def _require_idle_group(self) -> None:
        # Linux refuses a host's driver then, and before 5.19 it crashed.
        for other in self.group_members():
            if other.is_in_a_guest():
                raise errors.HostFault(
                    "iommu",
                    f"A guest has {other.address}, which is in the same IOMMU group, "
                    f"so the host cannot reach {self.address} until that guest stops. "
                    "Move one of them to a slot with a group of its own.",
                )

    def _change_driver(self, driver: str) -> None:
        directory = DEVICES.parent / "drivers" / driver
        if not directory.exists():
            raise errors.HostFault(
                "module", f"The {driver} driver is not loaded: modprobe it."
            )
        self.require_idle()
        if self.children():
            raise errors.DeviceBusy(
                f"{self.address} has virtual functions, which a change of driver "
                "would remove. Set its sriov_numvfs to 0."
            )
        if driver not in ("", VFIO):
            self._require_idle_group()
        if self.binding()[0]:
            (self.path / "driver/unbind").write_text(self.address)
        if driver:
            self._set_override(driver)
            try:
                (directory / "bind").write_text(self.address)
            except OSError as error:
                raise errors.CleanFailed(
                    f"{self.address} did not come up under the {driver} driver "
                    f"({error.strerror}). See the kernel's log; a device that is "
                    "gone after a reset needs a power cycle."
                ) from error
