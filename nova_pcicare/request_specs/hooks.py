"""Hooks that keep per-request state out of stored request specs."""

from collections.abc import Callable
from typing import Any

from nova_pcicare.controller import nova_contract
from nova_pcicare.request_specs import spec_fields


def _dump(nova_dump: Callable[..., Any], spec: Any) -> Any:
    # Nova blanks retry (LP 1718512) and a few more fields, but stores forced hosts
    # and the rebuild hint, which makes the next move skip its allocations.
    row = nova_dump(spec)
    if row and (cleaned := spec_fields.without_request_state(row["spec"])):
        row["spec"] = cleaned
    return row


def _load(nova_load: Callable[..., Any], context: Any, spec: Any, db_spec: Any) -> Any:
    # Create and save end by loading the row back into the object, which must go on
    # carrying the request under way.
    under_way = {
        name: getattr(spec, name) for name in spec_fields.PER_REQUEST if name in spec
    }
    internal_hints = _internal_hints(spec)
    if cleaned := spec_fields.without_request_state(db_spec["spec"]):
        db_spec = {**dict(db_spec), "spec": cleaned}

    nova_load(context, spec, db_spec)

    for name, value in under_way.items():
        if name not in spec or getattr(spec, name) is not value:
            setattr(spec, name, value)
    if internal_hints:
        spec.scheduler_hints.update(internal_hints)
    spec.obj_reset_changes()
    if cleaned:
        # Nova saves only a changed object, and this mark also survives RPC.
        spec.retry = spec.retry
    return spec


def _internal_hints(spec: Any) -> dict[str, list[str]]:
    hints = spec.scheduler_hints if "scheduler_hints" in spec else None
    return {
        name: values
        for name, values in (hints or {}).items()
        if spec_fields.is_internal_hint(name)
    }


HOOKS = {
    nova_contract.DUMP_REQUEST_SPEC: _dump,
    nova_contract.LOAD_REQUEST_SPEC: _load,
}
