"""What the baseline's and the health checks cost, at most.

It times whole cleans of simulated drives whose sanitize takes no time, so each
figure also has the markers, the layout and the simulator in it.
"""

import argparse
import pathlib
import statistics
import tempfile
import time
import tracemalloc

from nova_pcicare.cleaners import base
from nova_pcicare.cleaners.nvme.cleaner import NvmeCleaner
from testbed.simulator import profiles, simulated_drives, simulated_nvme

DEVICE = base.Device("0000:81:00.0")
EVERYTHING = {
    "version": simulated_nvme.V2_0,
    "capacity": 4 << 40,
    "mdts": 5,
    "shares": (1,) * 16,
    "max_namespaces": 32,
    "locking": 1,
    "boot_units": 32,
    "has_lockdown": True,
    "has_reservations": True,
    "multi_controller": True,
}
DRIVES = {
    "Samsung PM9A3": profiles.settings(profiles.named("PM9A3"), full_size=True),
    "16 namespaces, 2 x 4 MiB to boot from, Lockdown": EVERYTHING,
}


def measure(directory: pathlib.Path, settings: dict, rounds: int) -> str:
    with simulated_drives.SimulatedDrives() as bay:
        drive = bay.add(DEVICE.address, **settings)
        # After a crypto erase, the simulator's making of noise would be all the cost.
        conf = simulated_drives.configuration(
            directory, nvme_lockdown=True, nvme_methods=["sanitize-block"]
        )
        cleaner = NvmeCleaner(conf)
        baseline = cleaner.inspect(DEVICE).layout
        job = base.Job(DEVICE, directory / "lock", baseline=baseline)
        seconds = []
        for _ in range(rounds):
            started = time.process_time()
            report = cleaner.clean(job)
            seconds.append(time.process_time() - started)
        if report.unfit_reason:
            raise SystemExit(report.unfit_reason)
        commands = []
        drive.before = lambda command: commands.append(command.opcode)
        tracemalloc.start()
        cleaner.clean(job)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    return (
        f"{statistics.median(seconds):.2f} s of CPU, {peak / 2**20:.1f} MiB at its "
        f"peak, {len(commands)} commands"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        for label, settings in DRIVES.items():
            print(f"{label}: {measure(pathlib.Path(name), settings, options.rounds)}")


if __name__ == "__main__":
    main()
