"""Which parts of a request spec describe only one request, and not the server."""

from __future__ import annotations

import json

# Stored as null, because nova reads most of these without checking that they are set.
BLANKED = frozenset(
    {
        "force_hosts",
        "force_nodes",
        "ignore_hosts",
        "limits",
        "requested_destination",
        "requested_resources",
        "retry",
    }
)
# Left out, because they cannot be null. Nova makes empty ones on demand.
OMITTED = frozenset({"network_metadata", "request_level_params", "requested_networks"})
PER_REQUEST = BLANKED | OMITTED


def is_internal_hint(name: str) -> bool:
    """Nova's API drops users' hints with this prefix, so only nova sets them."""
    return name.startswith("_nova")


def without_request_state(serialized: str) -> str | None:
    """Return a spec's JSON less any per-request state, or None if it holds none."""
    spec = json.loads(serialized)
    data = spec["nova_object.data"]
    blank = [name for name in BLANKED if data.get(name) is not None]
    omit = OMITTED & data.keys()
    hints = data.get("scheduler_hints") or {}
    internal = [name for name in hints if is_internal_hint(name)]
    if not (blank or omit or internal):
        return None
    data.update(dict.fromkeys(blank))
    for name in omit:
        del data[name]
    for name in internal:
        del hints[name]
    if changes := spec.get("nova_object.changes"):
        spec["nova_object.changes"] = [name for name in changes if name not in omit]
    return json.dumps(spec)
