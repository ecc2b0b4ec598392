"""A drive's two boot partitions, which no erase touches."""

from __future__ import annotations

import contextlib
import dataclasses

from nova_pcicare.cleaners.nvme.drive import Drive, optional
from nova_pcicare.cleaners.nvme.findings import Findings, withheld
from nova_pcicare.hardware.nvme import logs, port


@dataclasses.dataclass(frozen=True)
class BootPartitions:
    active: int
    digests: tuple[str, ...]


def read(drive: Drive) -> BootPartitions | None:
    def ask() -> BootPartitions | None:
        header, first = drive.do.boot_partition(0)
        size, active = logs.boot_partitions(header)
        if not size:
            return None
        return BootPartitions(active, (first, drive.do.boot_partition(1)[1]))

    # Their log page came as an addition to NVMe 1.4.
    return optional(ask) if drive.controller().is_at_least(1, 4) else None


def restore(drive: Drive, recorded: BootPartitions, findings: Findings) -> None:
    found = read(drive)
    if found and found.active != recorded.active and found.digests == recorded.digests:
        with contextlib.suppress(port.CommandFailed):
            drive.do.select_boot_partition(recorded.active)
        found = read(drive)
        if found == recorded:
            findings.notes.append(f"Selected boot partition {recorded.active} again.")
    if found is None:
        findings.problems.append(withheld("its boot partitions"))
    elif found != recorded:
        rewritten = [str(n) for n in (0, 1) if found.digests[n] != recorded.digests[n]]
        what = f"Boot partition {' and '.join(rewritten)} was rewritten"
        findings.problems.append(
            f"{what if rewritten else 'The active boot partition changed'}, and no "
            "erase covers that. Put it back with 'nvme fw-download' and 'nvme "
            "fw-commit', or accept it with 'nova-pcicare device relearn'."
        )
