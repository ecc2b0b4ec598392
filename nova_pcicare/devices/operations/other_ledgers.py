"""What one host's ledger has to say against erasing a drive on another host."""

from __future__ import annotations

from nova_pcicare.devices.operations.host_ledger import HostLedger
from nova_pcicare.devices.rules.drive import Drive


def wanted(host: HostLedger, serials: list[str]) -> dict[str, str]:
    """Map each of these serial numbers that this host wants kept to the reason."""
    with host.ledger.reading() as tables:
        drives = [drive for drive in tables.drives().all() if drive.serial in serials]
    return {str(drive.serial): why for drive in drives if (why := _reason(drive))}


def _reason(drive: Drive) -> str | None:
    if drive.hold and drive.hold.requested:
        return f"it is on hold there: {drive.hold.reason}"
    claimed = drive.claimed_at and not drive.written_off
    return f"server {drive.server_uuid} has it there" if claimed else None
