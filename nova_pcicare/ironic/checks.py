"""Tries what the driver will ask of Ironic, with the account in ``[ironic]``."""

from __future__ import annotations

from typing import Any, NamedTuple
import uuid

import nova.conf

from nova_pcicare.boundary import releases
from nova_pcicare.findings import Findings, failure, note, skipped, warning
from nova_pcicare.ironic import reader, sdk

CONF = nova.conf.CONF

# From this version, Ironic rejects a VIF that names both a port and a port group.
_VERSION = "1.67"
_VIF_FIELDS = ("id", "port_uuid", "portgroup_uuid")
_NIL = str(uuid.UUID(int=0))


class _Trial(NamedTuple):
    policy: str
    method: str
    path: str
    body: Any = None


def _removal(field: str) -> list[dict[str, str]]:
    return [{"op": "remove", "path": f"/{field}/no-such-key-pcicare"}]


# Ironic applies its policy before it rejects these bodies, so they change nothing.
_TRIALS = (
    _Trial("node:get", "GET", "/nodes/{}"),
    _Trial("port:list", "GET", "/ports?node={}"),
    _Trial("portgroup:list", "GET", "/portgroups?node={}"),
    _Trial("volume:list", "GET", "/volume/targets?node={}"),
    _Trial("node:validate", "GET", "/nodes/{}/validate"),
    _Trial(
        "node:update:instance_uuid", "PATCH", "/nodes/{}", _removal("instance_uuid")
    ),
    _Trial(
        "node:update_instance_info", "PATCH", "/nodes/{}", _removal("instance_info")
    ),
    _Trial(
        "node:vif:attach", "POST", "/nodes/{}/vifs", dict.fromkeys(_VIF_FIELDS, _NIL)
    ),
    _Trial("node:set_power_state", "PUT", "/nodes/{}/states/power", {"target": "none"}),
    _Trial(
        "node:set_provision_state",
        "PUT",
        "/nodes/{}/states/provision",
        {"target": "none"},
    ),
)


def permissions() -> Findings:
    ours = CONF.compute_driver == "pcicare.IronicDriver"
    if not (ours and releases.fits_ironic_driver()):
        yield skipped("pcicare.IronicDriver does not run here")
        return
    proxy = sdk.connect(CONF)
    ironic = reader.Reader(
        lambda: proxy, CONF.ironic.shard, CONF.ironic.conductor_group
    )
    node = next(iter(ironic.own_nodes()), None)
    if node is None:
        yield warning(
            "The account in [ironic] sees no node. If Ironic has some for it, make it "
            "their owner or lessee, or give it the service role."
        )
        return
    if refused := [one.policy for one in _TRIALS if _is_refused(proxy, one, node)]:
        yield failure(
            f"Ironic refuses the account in [ironic] these on node {node}, so builds "
            f"fail: {', '.join(f'baremetal:{name}' for name in refused)}. Give it the "
            "service role, or allow them in Ironic's policy."
        )
    if reader.is_hidden(ironic.row(node, "reservation")["reservation"]):
        yield note(
            "Without baremetal:node:get:reservation, a locked node is offered, and a "
            "build that meets it goes to another."
        )
    try:
        ironic.count()
    except reader.NoAnswer:
        yield note(
            "Without baremetal:shards:get, a deleted node is offered until nova's "
            "periodic task."
        )


def _is_refused(proxy: Any, trial: _Trial, node: str) -> bool:
    answer = proxy.request(
        trial.path.format(node),
        trial.method,
        json=trial.body,
        microversion=_VERSION,
        timeout=reader.NODE_TIMEOUT,
    )
    if answer.status_code >= 500:
        raise reader.NoAnswer(f"Ironic answered {answer.status_code}. See its log.")
    return answer.status_code in (401, 403, 404)
