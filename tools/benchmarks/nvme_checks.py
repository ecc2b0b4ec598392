"""What the checks of the baseline and of health add to a clean. Run it as root.

The drives are simulated, behind a real privileged daemon.
"""

import argparse
import contextlib
import os
import pathlib
import statistics
import tempfile
import time
import tracemalloc
import types
from unittest import mock

from oslo_privsep import priv_context

from nova_pcicare import privsep
from nova_pcicare.cleaners import base
from nova_pcicare.cleaners.nvme import attachments, health, preparation, refusals
from nova_pcicare.cleaners.nvme.cleaner import NvmeCleaner
from nova_pcicare.cleaners.nvme.erasure import Erasure
from nova_pcicare.cleaners.nvme.lasting_state import Restoration
from nova_pcicare.hardware import writer_lock
from nova_pcicare.privsep import entrypoints, pci
from nova_pcicare.privsep.nvme import operations
from testbed.simulator import profiles, simulated_drives, simulated_nvme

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
ADDRESSES = {label: f"0000:81:{slot:02x}.0" for slot, label in enumerate(DRIVES)}
#: None of these calls another.
CHECKS = {
    Restoration: ("unlock", "restore_firmware", "restore_the_rest", "lock"),
    Erasure: ("_judge_health",),
    health: ("on_return",),
    attachments: ("require_own_subsystem", "restore"),
    preparation: ("check_reservations",),
    refusals: ("require_blocks",),
}


@contextlib.contextmanager
def around_each_check(meter):
    with contextlib.ExitStack() as patches:
        for owner, names in CHECKS.items():
            for name in names:
                metered = contextlib.contextmanager(meter)()(getattr(owner, name))
                patches.enter_context(mock.patch.object(owner, name, metered))
        yield


def seconds_in_checks(clean):
    spent = []

    def stopwatch():
        started = time.monotonic()
        yield
        spent.append(time.monotonic() - started)

    with around_each_check(stopwatch):
        clean()
    return sum(spent)


def peak_bytes_in_checks(clean):
    peaks = []

    def trace():
        tracemalloc.start()
        yield
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()

    with around_each_check(trace):
        clean()
    return max(peaks)


def measure(directory: pathlib.Path, address: str, method: str, rounds: int) -> str:
    conf = simulated_drives.configuration(
        directory, nvme_lockdown=True, nvme_methods=[method]
    )
    cleaner, device = NvmeCleaner(conf), base.Device(address)
    lock = writer_lock.path_for(directory, "host", address)
    assert not writer_lock.has_writer(lock)  # This creates it.
    job = base.Job(device, lock, baseline=cleaner.inspect(device).layout)

    def clean():
        if reason := cleaner.clean(job).unfit_reason:
            raise SystemExit(reason)

    seconds = [seconds_in_checks(clean) for _ in range(rounds)]
    # In this process, so that both sides' memory counts.
    with mock.patch.object(privsep.context, "client_mode", False):
        peak = peak_bytes_in_checks(clean)
    return (
        f"median {statistics.median(seconds):.3f} s, worst {max(seconds):.3f} s, "
        f"{peak / 2**20:.2f} MiB at the peak"
    )


def start_daemon():
    """It is forked, and so has these drives and can reach no other."""
    for label, address in ADDRESSES.items():
        drive = simulated_nvme.SimulatedDrive(serial=address, **DRIVES[label])
        entrypoints._drives[address] = operations.Operations(drive)
    # As if already on nvme, so that the daemon leaves this machine's udev rules alone.
    slot = types.SimpleNamespace(pci_class=pci.NVME_CLASS, binding=lambda: ("nvme", ""))
    entrypoints._configured = lambda _: slot
    entrypoints.kernel_port = types.SimpleNamespace(KernelPort=lambda _: None)
    privsep.context.start(priv_context.Method.FORK)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--method", default="sanitize-crypto")
    options = parser.parse_args()
    if os.geteuid():
        parser.error("the privileged daemon needs root")
    start_daemon()
    with tempfile.TemporaryDirectory() as name:
        for label, address in ADDRESSES.items():
            said = measure(pathlib.Path(name), address, options.method, options.rounds)
            print(f"{label}: {said}", flush=True)
    privsep.context.stop()


if __name__ == "__main__":
    main()
