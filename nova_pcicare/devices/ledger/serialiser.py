"""A record as the ledger stores it. The keys and values here are the format."""

import json
from typing import Any

from nova_pcicare.devices.rules.record import Inspect, Record
from nova_pcicare.devices.rules.states import Cause, State

_KEYS = """
    address state since present cleaner waiting_for failed_migration forecast
    drive_id serial identified insertion doubt doubted_insertion fingerprint baseline
    traits pristine look provider_uuid generation offered shown claimants other_claim
    wrong_drive server_uuid project_id claimed_at after_migration cause delay_served
    attempts failure host_fault checkpoint progress hold trust hold_requested
    skip_delay drop_claim replacing qualification resource_class intact given_back
    retired written_off
"""
#: For each key, its field in ``Record``. To rename a field, add it at the end.
FIELDS = {key: key for key in _KEYS.split()} | {"look": "inspect"}
_TYPES: dict[str, Any] = {"state": State, "cause": Cause, "look": Inspect}
_TYPES |= dict.fromkeys(("traits", "shown", "claimants"), tuple)


def dumps(record: Record) -> str:
    return json.dumps({key: getattr(record, field) for key, field in FIELDS.items()})


def loads(text: str) -> Record:
    """A key that an earlier release did not write takes its field's default."""
    stored = dict(json.loads(text))
    for key, kind in _TYPES.items():
        if stored[key] is not None or kind is State:
            stored[key] = kind(stored[key])
    return Record(**{FIELDS[key]: value for key, value in stored.items()})
