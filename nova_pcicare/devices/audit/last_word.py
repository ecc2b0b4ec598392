"""Says whether a certificate still describes its drive.

The wording names no server, because a certificate is handed to an earlier tenant.
"""

from __future__ import annotations

from collections.abc import Sequence

from nova_pcicare.devices.audit import records
from nova_pcicare.devices.audit.records import Holding
from nova_pcicare.devices.rules.events import Entry

_SINCE = {
    records.SERVER: "a server has had the drive since, and that data is not erased",
    records.UNKNOWN: "what is on the drive now is not known",
    records.UNMANAGED: "the device no longer has a cleaner",
}
_LATER = "the drive has been used or erased again since"


def objection(proof: Entry, holdings: Sequence[Holding]) -> str | None:
    """Say why it is not the drive's last word."""
    own = next((drive for drive in holdings if _is_of(proof, drive)), None)
    if not (own and own.present):
        # Another ledger may have it now.
        serial = proof.get("serial")
        others = [d for d in holdings if serial and d.serial == serial and d is not own]
        own = next((d for d in others if d.present or d.data), own)
    if own is None:
        return "no host that was heard says what is on the drive now"
    if own.data:
        return _SINCE.get(own.data, _LATER)
    # An earlier release's certificates have no ID.
    unnamed = own.certificate is None and proof.get("imported")
    same = own.certificate == proof.get("id") or unnamed
    return None if same and own.server_uuid == proof.get("server_uuid") else _LATER


def _is_of(proof: Entry, drive: Holding) -> bool:
    if "drive_id" in proof:
        return (drive.chain, drive.drive_id) == (proof["chain"], proof["drive_id"])
    place = proof["host"], proof["address"], proof.get("serial")
    return (drive.host, drive.address, drive.serial) == place
