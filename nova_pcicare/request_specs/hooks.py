"""Hooks that keep per-request state out of stored request specs."""

from typing import Any

from nova_pcicare.boundary.contract import Call, hook
from nova_pcicare.request_specs import spec_fields

_SPEC = "nova.objects.request_spec:RequestSpec"


@hook(f"{_SPEC}._get_update_primitives()")
def _dump(call: Call) -> Any:
    # Nova blanks retry (LP 1718512) and a few more fields, but stores forced hosts
    # and the rebuild hint, which makes the next move skip its allocations.
    row = call()
    if row and (cleaned := spec_fields.without_request_state(row["spec"])):
        row["spec"] = cleaned
    return row


@hook(f"{_SPEC}._from_db_object(context, spec, db_spec)")
def _load(call: Call) -> Any:
    # Create and save end by loading the row back into the object, which must go on
    # carrying the request under way.
    spec = call.spec
    under_way = {
        name: getattr(spec, name) for name in spec_fields.PER_REQUEST if name in spec
    }
    internal_hints = _internal_hints(spec)
    cleaned = spec_fields.without_request_state(call.db_spec["spec"])

    call(db_spec={**dict(call.db_spec), "spec": cleaned} if cleaned else call.db_spec)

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
