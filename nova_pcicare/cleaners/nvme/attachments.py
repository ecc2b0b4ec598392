"""A drive's other controllers: a second port, and those of virtual functions."""

from __future__ import annotations

from collections.abc import Sequence

from nova_pcicare.cleaners import base
from nova_pcicare.cleaners.nvme.baseline import Baseline
from nova_pcicare.cleaners.nvme.drive import Drive, optional
from nova_pcicare.hardware.nvme import pages


def read(drive: Drive, namespaces: Sequence[pages.Namespace]) -> list[list[int]]:
    """List, for each namespace, the other controllers that have it."""
    controller = drive.controller()

    def others(nsid: int) -> list[int]:
        users = pages.controller_ids(drive.do.controllers_of(nsid))
        return sorted(users - {controller.controller_id})

    def ask() -> list[list[int]]:
        return [others(namespace.nsid) for namespace in namespaces]

    nobody: list[list[int]] = [[] for _ in namespaces]
    if not controller.can_attach:
        return nobody
    # Some drives have virtual functions and do not admit to a second controller.
    return ask() if controller.may_share_subsystem else optional(ask) or nobody


def require_own_subsystem(drive: Drive, baseline: Baseline, unused: bool) -> None:
    """Sanitize and format can reach what other controllers of the drive serve.

    ``unused`` is the operator's word that nothing is connected to another port.
    """
    relative = drive.do.relative()
    if relative:
        raise base.DeviceBusy(
            f"The drive's subsystem also serves the PCI function {relative}. An erase "
            "could reach another guest's or the host's data there: give the whole "
            "drive to one PCI function."
        )
    if unused:
        return
    controller, namespaces = drive.controller(), drive.namespaces()
    if controller.may_share_subsystem and not controller.can_attach:
        for namespace in filter(lambda one: one.shared, namespaces):
            raise base.DeviceUnfit(
                f"Namespace {namespace.nsid} can be shared, and the drive cannot say "
                "whether its subsystem serves another guest or host. If it serves "
                "none, set [pcicare] nvme_other_ports_unused = true."
            )
    users = read(drive, namespaces)
    if not any(users):
        return
    offline = optional(
        lambda: pages.offline_secondary_ids(drive.do.secondary_controllers())
    )
    for index, namespace in enumerate(namespaces):
        for other in users[index]:
            if other not in (offline or ()) and not _had_nothing(other, baseline):
                raise base.DeviceUnfit(
                    f"The drive's subsystem also serves controller {other}, which has "
                    f"namespace {namespace.nsid}, so nothing was erased. If nothing is "
                    "connected to that port, set [pcicare] nvme_other_ports_unused = "
                    "true. Otherwise the drive cannot be one-time-use."
                )


def take_back(drive: Drive, namespace: pages.Namespace) -> None:
    """Attach a detached namespace. A private one has to leave the others first."""
    for other in read(drive, [namespace])[0]:
        drive.do.attach_to(namespace.nsid, other, False)
    drive.do.attach(namespace.nsid, True)


def restore(drive: Drive, baseline: Baseline) -> None:
    """Attach the restored namespaces as recorded, or else only to this controller."""
    namespaces = drive.namespaces()
    users = read(drive, namespaces)
    for index, namespace in enumerate(namespaces):
        wanted = set(baseline.attachments[index] if baseline.attachments else ())
        if baseline.namespaces and not baseline.namespaces[index].attached:
            drive.do.attach(namespace.nsid, False)
        for other in sorted(set(users[index]) - wanted):
            drive.do.attach_to(namespace.nsid, other, False)
        for other in sorted(wanted - set(users[index])):
            drive.do.attach_to(namespace.nsid, other, True)


def _had_nothing(controller: int, baseline: Baseline) -> bool:
    """Say if that controller got its namespaces from a tenant."""
    if baseline.attachments is not None:
        return not any(controller in others for others in baseline.attachments)
    # A private namespace that we had, nobody else had.
    return baseline.namespaces is not None and all(
        wanted.attached and not wanted.shared for wanted in baseline.namespaces
    )
