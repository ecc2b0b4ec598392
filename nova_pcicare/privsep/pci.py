"""One PCI function in sysfs: its driver, its users and its reset."""

from collections.abc import Callable
import pathlib
import re
import time

from nova_pcicare import errors
from nova_pcicare.hardware import disk_users

DEVICES = pathlib.Path("/sys/bus/pci/devices")
STORAGE_CLASS = "01"
NVME_CLASS = "010802"
RETURN_SECONDS = 60.0

_INTERFACE_UP = 0x1


def wait_until(condition: Callable[[], object], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return True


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

    def require_idle(self) -> None:
        # VFIO enables a function while a process has it. Unbinding it then would
        # pull it out of the guest.
        if "vfio" in self.binding()[0] and self.read("enable") != "0":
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

    def reset(self) -> str:
        """Reset the function, wait for it, and return the kernel's methods."""
        for function in (self, *self.children()):
            function.require_idle()
        if not (self.path / "reset").exists():
            raise errors.DeviceUnfit(
                f"The kernel has no way to reset {self.address} on its own. Clean it "
                "with [pcicare] cleaner_command."
            )
        try:
            (self.path / "reset").write_text("1")
            returned = wait_until(self._answers, RETURN_SECONDS)
        except OSError as error:
            errors.raise_if_not_permitted(error)
            raise errors.CleanFailed(
                f"The reset of {self.address} failed: {error}. See the kernel's log."
            ) from error
        if not returned:
            raise errors.DeviceUnfit(
                f"{self.address} did not come back within {RETURN_SECONDS:.0f} s of "
                "its reset. Power-cycle the host."
            )
        return self.read("reset_method")

    def _answers(self) -> bool:
        # An absent function reads as all ones. So do a virtual function's IDs, but
        # never its class.
        with (self.path / "config").open("rb", buffering=0) as config:
            header = config.read(12)
        return header[9:12][::-1].hex() == self.pci_class

    def _set_override(self, driver: str) -> None:
        (self.path / "driver_override").write_text(f"{driver}\n")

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
