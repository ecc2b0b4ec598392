"""Runs in the guest as nova's user, and calls the cleaners as nova-compute would.

It answers one JSON request at a time, because imports take long in the guest.
"""

import contextlib
import dataclasses
import json
import pathlib
import traceback

from oslo_config import cfg

from nova_pcicare import conf, privsep
from nova_pcicare.cleaners import base, disks, reset, writer_lock
from nova_pcicare.cleaners.nvme import cleaner, qualification
from nova_pcicare.cleaners.nvme.drive import Drive
from nova_pcicare.hardware.nvme import pages
from nova_pcicare.privsep import entrypoints

HOME = pathlib.Path("/var/lib/nova")


def job_for(address, **fields):
    lock = writer_lock.path_for(HOME, "guest", address)
    assert not writer_lock.has_writer(lock)
    return base.Job(base.Device(address), lock, **fields)


def clean(address, options, **fields):
    for name, value in options.items():
        cfg.CONF.set_override(f"nvme_{name}", value, group="pcicare")
    try:
        return cleaner.NvmeCleaner(cfg.CONF).clean(job_for(address, **fields))
    finally:
        for name in options:
            cfg.CONF.clear_override(f"nvme_{name}", group="pcicare")


def operate(address, name, arguments=()):
    lock = job_for(address).lock_path
    return cleaner.NvmeCleaner(cfg.CONF).run_operation(address, lock, name, arguments)


@contextlib.contextmanager
def opened(address):
    stopping = job_for(address).stopping
    drive = Drive(lambda *call: operate(address, *call), stopping, 60)
    drive.do.open()
    try:
        yield drive
    finally:
        drive.do.close()


def decode(address):
    with opened(address) as drive:
        return [drive.controller(), drive.namespaces(), drive.warnings()]


def secondaries(address):
    with opened(address) as drive:
        return sorted(pages.offline_secondary_ids(drive.do.secondary_controllers()))


def as_plain_disks(address):
    """Read a drive as other storage is read, through the kernel's disks."""
    reader = disks.DiskReader(cfg.CONF)
    found = reader.inspect(base.Device(address))
    return found.signature if found else reader.find_data(job_for(address))


REQUESTS = {
    "check": privsep.check,
    "clean": clean,
    "decode": decode,
    "find_data": lambda address: cleaner.NvmeCleaner(cfg.CONF).find_data(
        job_for(address)
    ),
    "as_plain_disks": as_plain_disks,
    "require_unused": lambda address: disks.require_unused(
        base.Device(address, pci_class="010802")
    ),
    "identify": lambda address: cleaner.NvmeCleaner(cfg.CONF).identify(
        base.Device(address)
    ),
    "inspect": lambda address: cleaner.NvmeCleaner(cfg.CONF).inspect(
        base.Device(address)
    ),
    "operate": operate,
    "refresh_rule": entrypoints.refresh_udev_rule,
    "remove_rule": privsep.remove_udev_rule,
    "take": entrypoints.take_from_host,
    "secondaries": secondaries,
    "qualify": lambda address: cleaner.NvmeCleaner(cfg.CONF).qualify(
        job_for(address), qualification.Request("lab")
    ),
    "reset": lambda address, **fields: reset.ResetCleaner(cfg.CONF).clean(
        job_for(address, **fields)
    ),
    "inspect_card": lambda address: reset.ResetCleaner(cfg.CONF).inspect(
        base.Device(address)
    ),
}


def plain(value):
    return sorted(value) if isinstance(value, frozenset) else dataclasses.asdict(value)


def main():
    conf.register(cfg.CONF)
    reset.BOOT_SECONDS = 1
    cfg.CONF([], project="nova")
    while True:
        request = json.loads((HOME / "requests").read_text())
        try:
            reply = {"result": REQUESTS[request.pop("request")](**request)}
        except Exception as error:
            kind = type(error).__name__
            reply = {"error": f"{kind}: {error}", "trace": traceback.format_exc()}
        (HOME / "replies").write_text(json.dumps(reply, default=plain))


if __name__ == "__main__":
    main()
