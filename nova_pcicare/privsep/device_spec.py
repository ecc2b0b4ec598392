"""Decides from ``[pci] device_spec`` whether a function is one-time-use.

Nova's matcher would bring most of nova into the root process. A unit test holds
this one to the same answers.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
import json
import re
from typing import Any

from oslo_config import cfg
from oslo_utils import strutils

from nova_pcicare.hardware import pci_address
from nova_pcicare.privsep import pci

_OPTION = cfg.MultiStrOpt(
    "device_spec",
    default=[],
    deprecated_opts=[
        cfg.DeprecatedOpt("passthrough_whitelist", group="pci"),
        cfg.DeprecatedOpt("pci_passthrough_whitelist", group="DEFAULT"),
    ],
)
_FIELDS = ("domain", "bus", "slot", "function")
_LAST_DOMAIN = 0xFFFF


def is_one_time_use(conf: cfg.ConfigOpts, function: pci.Function) -> bool:
    # Nova ignores a domain of more than 16 bits, as Intel VMD gives its drives.
    if int(function.address.partition(":")[0], 16) > _LAST_DOMAIN:
        return False
    ids = {"vendor_id": function.read("vendor"), "product_id": function.read("device")}
    parent = function.parent()
    # As in nova, the first entry that matches decides.
    for spec in _specs(conf):
        is_kind = all(_same_number(spec.get(key, "*"), ids[key]) for key in ids)
        if is_kind and _matches_place(spec, function, parent):
            return strutils.bool_from_string(spec.get("one_time_use"))
    return False


def empty_slots(conf: cfg.ConfigOpts, known: Iterable[str]) -> set[str]:
    """List where a one-time-use device may be plugged in: as named, or as known."""
    patterns = [
        spec.get("address") or "*"
        for spec in _specs(conf)
        if strutils.bool_from_string(spec.get("one_time_use"))
    ]
    named = {
        pci_address.parse(pattern) for pattern in patterns if isinstance(pattern, str)
    }
    return {
        address
        for address in filter(None, {*named, *known})
        if not pci.Function(address).path.exists()
        and any(_matches_address(pattern, address) for pattern in patterns)
    }


def _specs(conf: cfg.ConfigOpts) -> Iterator[Mapping[str, Any]]:
    if "pci" not in conf or "device_spec" not in conf.pci:
        conf.register_opt(_OPTION, group="pci")
    for line in conf.pci.device_spec:
        parsed = json.loads(line)
        yield from parsed if isinstance(parsed, list) else [parsed]


def _matches_place(
    spec: Mapping[str, Any], function: pci.Function, parent: pci.Function | None
) -> bool:
    # An entry that names one physical function also covers its virtual ones.
    if spec.get("devname"):
        return any(
            spec["devname"] in one.interfaces() for one in (function, parent) if one
        )
    pattern = spec.get("address") or "*"
    if _matches_address(pattern, function.address):
        return True
    return bool(
        parent
        and all(re.fullmatch("[0-9a-fA-F]+", part) for part in _parts(pattern))
        and _matches_address(pattern, parent.address)
    )


def _matches_address(pattern: str | Mapping[str, str], address: str) -> bool:
    pairs = zip(_parts(pattern), re.split("[:.]", address))
    if isinstance(pattern, str):
        return all(_same_number(wanted, found) for wanted, found in pairs)
    return all(re.match(wanted, found) for wanted, found in pairs)


def _parts(pattern: str | Mapping[str, str]) -> list[str]:
    if not isinstance(pattern, str):
        return [pattern.get(field, ".*") for field in _FIELDS]
    place, _, function = pattern.partition(".")
    parts = ["", "", *place.split(":"), function][-len(_FIELDS) :]
    return [part.strip() or "*" for part in parts]


def _same_number(wanted: str, found: str) -> bool:
    return wanted.strip() == "*" or int(wanted, 16) == int(found, 16)
