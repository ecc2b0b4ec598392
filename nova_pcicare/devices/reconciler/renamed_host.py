"""Finds the ledger that this host kept under an earlier name."""

from collections.abc import Mapping
import pathlib

from oslo_log import log as logging

from nova_pcicare.devices.host import Host, Unreachable
from nova_pcicare.devices.ledger.database import Ledger, LedgerError
from nova_pcicare.devices.rules.identity import Reading
from nova_pcicare.devices.rules.settings import Settings
from nova_pcicare.hardware import writer_lock

LOG = logging.getLogger(__name__)


def take_over(
    ledger: Ledger, settings: Settings, host: Host, readings: Mapping[str, Reading]
) -> None:
    """Give an earlier ledger our name. Services may share the directory."""
    try:
        paths = settings.state_dir.glob("*.sqlite")
        for path in sorted(paths, key=lambda path: -path.stat().st_mtime):
            if _was_ours(path, host, readings):
                # Reading it has played back any journal.
                path.rename(ledger.path)
                # Or a backup that is put under the old name would pass for it.
                _service_lock(path).unlink(missing_ok=True)
                LOG.warning(
                    "Took over the ledger of the former host name %s.", path.stem
                )
                return
    except OSError as error:
        raise LedgerError(
            f"The ledger of this host's earlier name cannot be taken over: {error}. "
            f"Rename it to {ledger.path}."
        ) from error


def _service_lock(path: pathlib.Path) -> pathlib.Path:
    return writer_lock.path_for(path.parent, path.stem, "service")


def _was_ours(path: pathlib.Path, host: Host, readings: Mapping[str, Reading]) -> bool:
    name, lock = path.stem, _service_lock(path)
    # A service leaves its lock file behind. No service has had the name of a copy.
    if not lock.exists() or writer_lock.is_held(lock):
        return False
    try:
        with Ledger(path.parent, name, retention=0).reading() as tables:
            drives = tables.in_slots()
    except LedgerError:
        return False
    serials = {reading.serial for reading in readings.values() if reading.serial}
    same_drive = any(drive.serial in serials for drive in drives.values())
    same_slot = not readings.keys().isdisjoint(drives)
    if not (same_drive or (same_slot and not host.has_service(name))):
        return False
    locks = (writer_lock.path_for(path.parent, name, address) for address in drives)
    if any(map(writer_lock.is_held, locks)):
        raise Unreachable(f"a clean that began under the host name {name} to end")
    return True
