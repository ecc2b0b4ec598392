"""A QEMU guest with Debian's kernel and emulated NVMe drives. Needs root.

    drive = Controller("SERIAL1", [Namespace(size_mib=16)])
    with Guest(directory, [drive]) as guest:
        guest.run(["nvme", "list"]).stdout
        guest.backing_file(drive).read_bytes()

The guest sees the host's root file system at the same paths. What it writes there
stays in its memory, and it may not notice changes that the host makes after boot.
It has no network and no systemd, and does not start udev. Guests in different
directories are independent.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
import dataclasses
import fcntl
import json
import os
from pathlib import Path
import select
import socket
import subprocess
import time
from typing import Any
import uuid

from testbed.lab import backports, guest_kernel
from testbed.lab.processes import Daemon, LabError

Options = Mapping[str, object]


@dataclasses.dataclass
class Namespace:
    size_mib: int = 16
    #: Properties of QEMU's nvme-ns device, such as nsid, detached or ms.
    options: Options = dataclasses.field(default_factory=dict)
    #: Properties of its -drive, such as throttling.bps-write.
    drive_options: Options = dataclasses.field(default_factory=dict)
    #: Rules in QEMU's blkdebug format, to inject I/O errors.
    blkdebug: str = ""


@dataclasses.dataclass
class Controller:
    serial: str
    namespaces: Sequence[Namespace] = (Namespace(),)
    #: Properties of QEMU's nvme device, such as cmb_size_mb.
    options: Options = dataclasses.field(default_factory=dict)
    #: Name of an NVM subsystem, which detaching and multipath need. Controllers
    #: that share one must have the same serial.
    subsystem: str = ""


def _properties(options: Options) -> str:
    words = {True: "on", False: "off"}
    return "".join(
        f",{key}={words[value] if isinstance(value, bool) else value}"
        for key, value in options.items()
    )


def _position(controller: Controller, among: Sequence[Controller]) -> int:
    return 1 + [id(each) for each in among].index(id(controller))


class Guest:
    def __init__(
        self,
        directory: str | Path,
        controllers: Sequence[Controller] = (),
        *,
        iommu: bool = False,
        memory_mib: int = 1024,
        cpus: int = 1,
        hostname: str = "guest",
        qemu_args: Sequence[str] = (),
        kernel_args: Sequence[str] = (),
        launcher: Sequence[str] = ("setpriv", "--pdeathsig", "KILL"),
    ) -> None:
        """The default launcher ends QEMU with the thread that powered it on."""
        self.directory = Path(directory)
        self.controllers = list(controllers)
        self._bays = list(controllers)
        self.iommu = iommu
        self.memory_mib = memory_mib
        self.cpus = cpus
        self.hostname = hostname
        self.qemu_args = list(qemu_args)
        self.kernel_args = list(kernel_args)
        self.launcher = list(launcher)
        self.qemu = Daemon(self.directory, "qemu")

    def __enter__(self) -> Guest:
        self.boot()
        return self

    def __exit__(self, *exception: object) -> None:
        self.power_cut()

    def address(self, controller: Controller) -> str:
        bus = self._empty_bays() + _position(controller, self._bays)
        return f"0000:{bus:02x}:00.0"

    def swap_bays(self, one: Controller, other: Controller) -> None:
        """Have two drives change addresses at the next boot."""
        first, second = (_position(each, self._bays) - 1 for each in (one, other))
        self._bays[first], self._bays[second] = other, one

    def shift_bays(self, by: int) -> None:
        """Have the next boot find that many empty ports in front of the drives."""
        (self.directory / "empty-bays").write_text(str(by))

    def device_id(self, controller: Controller) -> str:
        """The controller's name in QEMU's monitor and on its command line."""
        return f"nvme{_position(controller, self.controllers)}"

    def backing_file(self, controller: Controller, index: int = 0) -> Path:
        """The host file behind a namespace. It outlives a power cut."""
        return self.directory / f"{self._drive_id(controller, index)}.img"

    def boot(self) -> None:
        """Power on, and return once commands run and the drives are probed."""
        kernel = guest_kernel.install()
        self.directory.mkdir(parents=True, exist_ok=True)
        guest_kernel.write_initramfs(self.directory / "initramfs")
        for name in ("agent.in", "agent.out"):
            (self.directory / name).unlink(missing_ok=True)
            os.mkfifo(self.directory / name, 0o600)
        self.qemu.start([*self.launcher, *self._command_line(kernel)])
        try:
            self.run("modprobe nvme", timeout=300)
            self._wait_for_drives()
        except BaseException:
            self.power_cut()
            raise

    def power_cut(self) -> None:
        """Stop at once. Whatever the guest had not written to a drive is lost."""
        self.qemu.kill()

    def run(
        self,
        command: str | Sequence[str | Path],
        *,
        check: bool = True,
        timeout: float = 120,
        stdin: str = "",
    ) -> subprocess.CompletedProcess[str]:
        """Run a shell line or an argument list as root, one command at a time.

        A shell line may leave a process running with ``&``.
        """
        argv = ["sh", "-c", command] if isinstance(command, str) else command
        request = {"argv": list(map(str, argv)), "stdin": stdin, "timeout": timeout}
        reply = self._ask_agent(request, patience=timeout + 30)
        status, stdout, stderr = reply["status"], reply["stdout"], reply["stderr"]
        if check and status:
            raise LabError(f"{command!r} exited with {status}:\n{stdout}{stderr}")
        return subprocess.CompletedProcess(argv, status, stdout, stderr)

    def write(self, path: str | Path, text: str, mode: int = 0o644) -> None:
        self.run(["install", "-D", f"-m{mode:o}", "/dev/fd/0", path], stdin=text)

    def monitor(self, command: str, **arguments: object) -> Any:
        """Send QEMU one QMP command."""
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(60)
            connection.connect(str(self.directory / "qmp"))
            messages = map(json.loads, connection.makefile())
            for name, values in (("qmp_capabilities", {}), (command, arguments)):
                request = {"execute": name, "arguments": values}
                connection.sendall(json.dumps(request).encode())
                reply = next(m for m in messages if m.keys() & {"return", "error"})
                if "error" in reply:
                    raise LabError(f"{name}: {reply['error']['desc']}")
            return reply["return"]

    def throttle(
        self, controller: Controller, write_bytes_per_s: int, index: int = 0
    ) -> None:
        """Slow a namespace's writes down. 0 lifts the limit.

        A controller's throttled namespaces share one allowance. A write of any size
        passes at once if the ones before it are paid off.
        """
        self.monitor(
            "block_set_io_throttle",
            device=self._drive_id(controller, index),
            group=self.device_id(controller),
            bps_wr=write_bytes_per_s,
            **dict.fromkeys(["bps", "bps_rd", "iops", "iops_rd", "iops_wr"], 0),
        )

    def _empty_bays(self) -> int:
        record = self.directory / "empty-bays"
        return int(record.read_text()) if record.exists() else 0

    def _drive_id(self, controller: Controller, index: int) -> str:
        return f"{self.device_id(controller)}-{index}"

    def _wait_for_drives(self) -> None:
        # The kernel resets controllers and scans namespaces in the background.
        self.run(
            "while grep -qsE 'new|resetting|connecting' /sys/class/nvme/*/state; "
            "do sleep 0.1; done; "
            "while grep -qs nvme_scan_work /proc/[0-9]*/stack; do sleep 0.1; done"
        )

    def _command_line(self, kernel: Path) -> list[str]:
        here = self.directory
        append = [
            "console=ttyS0 quiet panic=-1 mitigations=off nokaslr no_timer_check",
            "cryptomgr.notests init_on_alloc=0 tsc=reliable",
            # On a busy machine, a guest has slept through its one-shot timer.
            "nohz=off highres=off",
            # Another misjudged the TSC's rate, and its clock ran three times too fast.
            "clocksource=hpet",
            f"guest_name={self.hostname} intel_iommu={'on' if self.iommu else 'off'}",
            *self.kernel_args,
        ]
        iommu = ["-device", "intel-iommu,intremap=on,caching-mode=on"]
        return [
            *backports.qemu(),
            *("-nodefaults", "-display", "none", "-no-reboot"),
            *("-machine", "q35,kernel-irqchip=split,sata=off", "-accel", "tcg"),
            *("-cpu", "Nehalem", "-smp", str(self.cpus), "-m", str(self.memory_mib)),
            *(iommu if self.iommu else []),
            *("-kernel", str(kernel), "-initrd", f"{here}/initramfs"),
            *("-append", " ".join(append), "-serial", "stdio"),
            *("-qmp", f"unix:{here}/qmp,server=on,wait=off"),
            "-virtfs",
            "local,path=/,mount_tag=host,security_model=none,readonly=on,"
            "multidevs=remap",
            *("-chardev", f"pipe,id=agent,path={here}/agent"),
            *("-device", "virtio-serial", "-device", "virtserialport,chardev=agent"),
            *self._drive_arguments(),
            *self.qemu_args,
        ]

    def _drive_arguments(self) -> list[str]:
        arguments = []
        for name in sorted({each.subsystem for each in self.controllers} - {""}):
            arguments += ["-device", f"nvme-subsys,id={name},nqn={name}"]
        bays = [*[None] * self._empty_bays(), *self._bays]
        for slot, controller in enumerate(bays, start=1):
            # Eight ports to a slot, in order, so that port N leads to bus N.
            place = f"{0x10 + (slot - 1) // 8:x}.{(slot - 1) % 8}"
            port = f"id=port{slot},chassis={slot},addr={place},multifunction=on"
            arguments += ["-device", f"pcie-root-port,{port}"]
            if not controller:
                continue
            device = self.device_id(controller)
            options = {"serial": controller.serial, **controller.options}
            if controller.subsystem:
                options["subsys"] = controller.subsystem
            arguments += [
                *("-device", f"nvme,id={device},bus=port{slot}{_properties(options)}"),
            ]
            for index in range(len(controller.namespaces)):
                arguments += self._namespace_arguments(controller, index)
        return arguments

    def _namespace_arguments(self, controller: Controller, index: int) -> list[str]:
        namespace = controller.namespaces[index]
        image = self.backing_file(controller, index)
        if not image.exists():
            with image.open("wb") as file:
                file.truncate(namespace.size_mib * 2**20)
        source = str(image)
        if namespace.blkdebug:
            rules = image.with_suffix(".blkdebug")
            rules.write_text(namespace.blkdebug)
            source = f"blkdebug:{rules}:{image}"
        drive = self._drive_id(controller, index)
        return [
            "-drive",
            f"id={drive},if=none,format=raw,file={source}"
            + _properties(namespace.drive_options),
            "-device",
            f"nvme-ns,drive={drive},bus={self.device_id(controller)}"
            + _properties(namespace.options),
        ]

    def _ask_agent(self, request: Options, patience: float) -> dict[str, Any]:
        token = uuid.uuid4().hex
        unsent = json.dumps({"id": token, **request}).encode() + b"\n"
        received = b""
        # Read-write, or opening a FIFO would wait for a QEMU that may be gone.
        with (
            open(self.directory / "agent.in", "r+b", buffering=0) as requests,
            open(self.directory / "agent.out", "r+b", buffering=0) as replies,
        ):
            fcntl.flock(requests, fcntl.LOCK_EX)
            os.set_blocking(requests.fileno(), False)
            deadline = time.monotonic() + patience
            while time.monotonic() < deadline:
                self.qemu.require_running()
                readable, writable, _ = select.select(
                    [replies], [requests] if unsent else [], [], 0.5
                )
                if writable:
                    unsent = unsent[requests.write(unsent) or 0 :]
                if readable:
                    *lines, received = (received + replies.read(2**16)).split(b"\n")
                    # Other lines answer a caller that gave up.
                    for line in lines:
                        if token.encode() in line[:64]:
                            return dict(json.loads(line))
        raise LabError(f"No answer from the guest to {request}; see {self.qemu.log}")
