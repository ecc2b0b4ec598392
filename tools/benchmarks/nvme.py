"""Speed of the nvme cleaner, beside the standard tools. Needs root for a loop device.

Blocks go through the real kernel to a loop device that this makes. The controller is
simulated, and runs in this process rather than behind privsep.
"""

import argparse
from collections.abc import Callable, Iterator
from concurrent import futures
import contextlib
import os
import pathlib
import resource
import statistics
import subprocess
import tempfile
import threading
import time

from nova_pcicare.cleaners import base
from nova_pcicare.cleaners.nvme import verification
from nova_pcicare.cleaners.nvme.cleaner import NvmeCleaner
from nova_pcicare.cleaners.nvme.drive import Drive
from nova_pcicare.privsep.nvme import operations
from testbed.simulator import simulated_drives
from testbed.simulator.simulated_nvme import MIB, SimulatedDrive


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def tool(*command: str) -> Callable[[], object]:
    return lambda: subprocess.run(command, check=True, capture_output=True)


def verdict(label: str, figure: str, target: str, met: bool) -> None:
    print(f"{label:44}{figure:>10}   target {target:10} {'met' if met else 'MISSED'}")


@contextlib.contextmanager
def loop_device(directory: pathlib.Path, size: int) -> Iterator[str]:
    image = directory / "image"
    with image.open("wb") as file:
        file.truncate(size)
    attach = ["losetup", "--find", "--show", str(image)]
    device = subprocess.check_output(attach, text=True).strip()
    try:
        yield device
    finally:
        subprocess.run(["losetup", "--detach", device], check=True)


def opened(simulated: SimulatedDrive, directory: pathlib.Path) -> Drive:
    run = operations.Operations(simulated).run
    drive = Drive(lambda *call: run(*call, directory / "lock"), threading.Event(), 900)
    drive.do.open()
    return drive


def throughput(directory: pathlib.Path, device: str, size: int, rounds: int) -> None:
    disk = os.open(device, os.O_RDWR | os.O_DIRECT)
    simulated = SimulatedDrive(capacity=size)
    simulated.disk = lambda nsid: disk
    drive = opened(simulated, directory)
    namespaces = drive.namespaces()

    def ours(operation: Callable[..., object], last: object) -> Callable[[], None]:
        def sweep() -> None:
            for piece in drive.slices(namespaces, lambda fraction: None):
                if operation(*piece, last) is not None:
                    raise SystemExit("The device is not blank.")
            os.fsync(disk)  # The simulated controller's flush does not reach it.

        return sweep

    dd = ("dd", "bs=4M", f"count={size // (4 * MIB)}")
    fill = tool(*dd, "if=/dev/zero", f"of={device}", "oflag=direct", "conv=fsync")
    zero_out = f"blkdiscard -fz {device} && sync {device}"
    contenders = {
        "shred -n1": tool("shred", "-n1", device),
        "blkdiscard -z": tool("sh", "-c", zero_out),
        "write-zeroes": ours(drive.do.zero, True),
        "dd write": fill,
        "overwrite": ours(drive.do.zero, False),
        "dd read": tool(*dd, f"if={device}", "of=/dev/null", "iflag=direct"),
        "read-back": ours(drive.do.find_data, None),
    }
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    rates: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, work in contenders.items():
            if "read" not in name:
                fill()  # Each starts from a fully allocated device.
            rates[name].append(size / MIB / seconds(work))
    # Above, the loop device read from the page cache. Now it reads from storage.
    subprocess.run(["losetup", "--direct-io=on", device], check=True)
    for _ in range(rounds):
        for name in ("dd read", "read-back"):
            found = rates.setdefault(f"{name}, uncached", [])
            found.append(size / MIB / seconds(contenders[name]))
    grown = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024
    os.close(disk)

    rate = {name: statistics.median(found) for name, found in rates.items()}
    for name, found in rates.items():
        print(f"{name:20}{rate[name]:7.0f} MiB/s ({min(found):.0f}-{max(found):.0f})")
    best = max(rate["blkdiscard -z"], rate["dd write"])
    uncached = rate["read-back, uncached"] / rate["dd read, uncached"]
    for label, ratio, target in (
        ("write-zeroes / faster of blkdiscard, dd", rate["write-zeroes"] / best, 0.9),
        ("overwrite (no Write Zeroes) / dd", rate["overwrite"] / rate["dd write"], 0.9),
        ("overwrite / shred", rate["overwrite"] / rate["shred -n1"], 1),
        ("read-back / dd", rate["read-back"] / rate["dd read"], 0.9),
        ("read-back / dd, uncached", uncached, 0.9),
    ):
        verdict(label, f"{ratio:.2f}", f">= {target}", ratio >= target)
    verdict("peak memory for one drive", f"{grown:.0f} MiB", "< 64 MiB", grown < 64)


def marker_seconds(directory: pathlib.Path, size: int) -> float:
    simulated = SimulatedDrive(capacity=size)
    drive = opened(simulated, directory)
    markers = verification.Markers(drive, drive.namespaces())
    planting = seconds(markers.plant)
    simulated.media.erase(0, size)
    return planting + seconds(lambda: markers.verify(True, False, print))


def side_by_side(directory: pathlib.Path, count: int, firmware: float) -> float:
    with simulated_drives.SimulatedDrives() as drives:
        cleaner = NvmeCleaner(simulated_drives.configuration(directory))
        jobs = []
        for slot in range(count):
            address = f"0000:{slot:02x}:00.0"
            drives.add(address, capacity=1 << 40, firmware_seconds=firmware)
            jobs.append(base.Job(base.Device(address), directory / address))
        with futures.ThreadPoolExecutor(count) as pool:
            return seconds(lambda: list(pool.map(cleaner.clean, jobs)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size-mib", type=int, default=2048)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--firmware-seconds", type=float, default=10)
    options = parser.parse_args()
    if os.geteuid():
        parser.error("run it as root, so that it can make a loop device")
    size = options.size_mib * MIB
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
        directory = pathlib.Path(name)
        with loop_device(directory, size) as device:
            throughput(directory, device, size, options.rounds)
        for label, capacity in (("1 GiB", 1 << 30), ("64 TiB", 64 << 40)):
            taken = statistics.median(
                marker_seconds(directory, capacity) for _ in range(options.rounds)
            )
            verdict(f"markers on {label}", f"{taken:.2f} s", "< 2 s", taken < 2)
        one, eight = (
            side_by_side(directory, count, options.firmware_seconds) for count in (1, 8)
        )
        verdict("8 sanitizes / 1", f"{eight / one:.2f}", "<= 1.2", eight <= 1.2 * one)


if __name__ == "__main__":
    main()
