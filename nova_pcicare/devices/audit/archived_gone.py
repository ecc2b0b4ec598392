"""Keeps the drives of hosts that have left the cloud in the archive."""

from __future__ import annotations

from collections.abc import Iterable

from nova_pcicare.devices.audit import gone_hosts, records
from nova_pcicare.devices.audit.archive import Archive
from nova_pcicare.devices.audit.records import Break, GoneDrive
from nova_pcicare.devices.ledger.entries import folded


def read(archive: Archive) -> list[GoneDrive]:
    run = archive.connection.execute
    gone = list(map(GoneDrive._make, run("SELECT * FROM gone ORDER BY host, address")))
    in_slots = "SELECT host, address, serial FROM holdings WHERE present"
    return gone and gone_hosts.not_found_again(gone, run(in_slots))


def add_novas(archive: Archive, drives: Iterable[GoneDrive]) -> None:
    """Add the claims and the retirements that only nova's rows show."""
    run = archive.connection.execute
    with archive.writing():
        known = {host for (host,) in run("SELECT host FROM hosts")}
        for drive in drives:
            if drive.host not in known:  # It came and went between two collections.
                archive.add_break(Break(drive.host, records.GONE, until=drive.since))
            if not _is_on_record(archive, drive):
                run(
                    "DELETE FROM gone WHERE (host, address, serial) = (?, ?, ?) "
                    "AND server_uuid IS NOT ?",
                    (*drive.key, drive.server_uuid),
                )
                run(
                    "INSERT OR IGNORE INTO gone VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
                    drive,
                )
            if drive.fate:
                _retire(archive, drive, "AND fate IS NULL")


def retire(archive: Archive, drives: Iterable[GoneDrive]) -> None:
    with archive.writing():
        for drive in drives:
            query = "INSERT OR IGNORE INTO gone VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"
            archive.connection.execute(query, drive)
            _retire(archive, drive)


def _retire(archive: Archive, drive: GoneDrive, only: str = "") -> None:
    run = archive.connection.execute
    # A drive may have changed slots since the claim that nova's row names.
    which = "host = :host AND coalesce(serial, '') = :serial "
    which += "AND (:serial != '' OR address = :address)"
    run(
        f"UPDATE gone SET fate = :fate, note = :note WHERE {which} {only}",
        drive._asdict(),
    )
    run(
        "UPDATE holdings SET data = 'waived', why = 'was retired with data on it: ' "
        f"|| :fate WHERE {which} AND data NOT NULL AND NOT present",
        drive._asdict(),
    )


def _is_on_record(archive: Archive, drive: GoneDrive) -> bool:
    query = (
        "SELECT 1 FROM journal WHERE server = ? AND json_extract(entry, '$.host') = ? "
        "AND (serial = ? OR json_extract(entry, '$.address') = ?)"
    )
    values = folded(drive.server_uuid), drive.host, folded(drive.serial), drive.address
    return bool(archive.connection.execute(query, values).fetchone())
