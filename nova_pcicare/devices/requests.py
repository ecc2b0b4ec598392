"""What operators can ask for. Each request only changes a record.

The reconciler acts on it later, under the same rules as on any other.
"""

from nova_pcicare import errors
from nova_pcicare.devices import accounting
from nova_pcicare.devices.decision import Become
from nova_pcicare.devices.record import Look, Record
from nova_pcicare.devices.states import State

MAX_REASON = 500


class RequestRefused(errors.PciCareError):
    pass


def hold(record: Record, reason: str) -> Become:
    _check_managed(record)
    return accounting.hold(record, _checked(reason), requested=True)


def release(record: Record, trust: str | None = None) -> Become:
    """End a hold or a quarantine, or drop the claim of a failed migration."""
    _check_managed(record)
    if trust is not None:
        return _trust(record, _checked(trust))
    if record.state in (State.HELD, State.QUARANTINED):
        return Become(_freed(record), "released, to be cleaned")
    if record.hold:
        lifted = record.changed(hold=None, hold_requested=False)
        return Become(lifted, "its hold was lifted")
    if record.failed_migration:
        note = f"released from failed migration {record.failed_migration}"
        return Become(record.changed(drop_claim=True, skip_delay=True), note)
    raise RequestRefused(
        f"Device {record.address} is {record.state.value}, with no hold, quarantine "
        "or failed migration to release it from. 'nova-pcicare device show' says "
        "what it waits for."
    )


def clean(record: Record) -> Become:
    """Clean a device without delay, or once more."""
    _check_managed(record)
    if record.state is State.CLEANING:
        return Become(record, "a clean was requested while one was running")
    if record.state in (State.CLEAN, State.DIRTY):
        due = record.moved(State.DIRTY, skip_delay=True, failure=None, trust=None)
        return Become(due, "a clean was requested")
    if record.state is State.IN_USE:
        raise RequestRefused(
            f"Device {record.address} is in use by server {record.server_uuid}. "
            "It will be cleaned when that server and its libvirt domain are gone."
        )
    raise RequestRefused(
        f"Device {record.address} is {record.state.value}: "
        f"{record.hold or record.failure}. To have it erased, run "
        f"'nova-pcicare device release {record.address}'."
    )


def relearn(record: Record) -> Become:
    _check_managed(record)
    if record.state not in (State.CLEAN, State.HELD):
        raise RequestRefused(
            f"Device {record.address} is {record.state.value}, so its layout may be "
            "a tenant's. Once it is clean, hold it, set it up and run relearn again."
        )
    asked = record.changed(look=Look.LAYOUT, failure=None)
    return Become(asked, "a new baseline was requested")


def _trust(record: Record, reason: str) -> Become:
    if record.state not in (State.HELD, State.QUARANTINED, State.DIRTY):
        raise RequestRefused(
            f"Device {record.address} is {record.state.value}. Only a held, "
            "quarantined or dirty device can be trusted without a clean."
        )
    trusted = _freed(record).changed(trust=reason)
    return Become(trusted, f"released, to be trusted without a clean: {reason}")


def _freed(record: Record) -> Record:
    if record.state is State.QUARANTINED and record.serial and not record.look:
        # The usual cure for a bad drive is another one in its slot.
        record = record.changed(look=Look.IDENTITY)
    return record.moved(
        State.DIRTY,
        hold=None,
        hold_requested=False,
        attempts=0,
        failure=None,
        skip_delay=True,
    )


def _check_managed(record: Record) -> None:
    if record.state is State.UNMANAGED:
        raise RequestRefused(
            f"Device {record.address} is unmanaged. Configure a cleaner that "
            "supports it, with [pcicare] cleaners or cleaner_command."
        )


def _checked(reason: str) -> str:
    if not 0 < len(reason.strip()) <= MAX_REASON:
        raise RequestRefused(f"Give a --reason of 1 to {MAX_REASON} characters.")
    return reason.strip()
