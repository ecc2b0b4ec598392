"""Checks that the scheduler and placement can place and move servers with devices."""

import collections
from collections.abc import Mapping
import contextlib
import json
from typing import Any
import uuid

from nova.compute import pci_placement_translator as translator
import nova.conf
from nova.scheduler.client import report
from oslo_config import cfg

from nova_pcicare import errors
from nova_pcicare.boundary.placement import Placement, PlacementError
from nova_pcicare.devices import this_host
from nova_pcicare.devices.nova_host import device_spec
from nova_pcicare.findings import Findings, failure, note, skipped, warning

CONF = nova.conf.CONF

PLACEMENT_CONFIG = cfg.StrOpt(
    "placement-config",
    default="/etc/placement/placement.conf",
    metavar="PATH",
    help="Placement's configuration, or a copy of its [placement] section. It is "
    "read only on a host with more than eight like PCI devices.",
)
#: Above this, nova's PCI guide asks for placement to be tuned.
_MOST_LIKE_DEVICES = 8
_LIMIT = "max_allocation_candidates"
_STRATEGY = "allocation_candidates_generation_strategy"
_ADVISED = {_LIMIT: "1000", _STRATEGY: "breadth-first"}
_IDS = ("vendor_id", "product_id")


def aliases() -> Findings:
    if not this_host.devices():
        yield skipped("this host has no one-time-use device")
        return
    known = _aliases()
    # One finding for all the devices that have the same mistake.
    unreachable = collections.defaultdict(list)
    for found, spec in this_host.offered():
        if not device_spec.is_one_time_use(spec) or found["parent_addr"]:
            continue
        meant = [alias for alias in known if _asks_for(alias, found, spec.get_tags())]
        sriov = _has_sriov(found["address"])
        # Nova gives out a physical function only to an alias that names the type.
        kinds = ("type-PF",) if sriov else ("type-PCI", None)
        if meant and not any(alias.get("device_type") in kinds for alias in meant):
            names = ", ".join(sorted({alias["name"] for alias in meant}))
            unreachable[names, sriov].append(found["address"])
    for (names, sriov), addresses in unreachable.items():
        fix = (
            'Add "device_type": "type-PF" to' if sriov else 'Remove "device_type" from'
        )
        yield failure(
            f"There is {'' if sriov else 'no '}SR-IOV on {', '.join(addresses)}, so "
            f"the alias {names} finds no device there. {fix} it in [pci] alias, on "
            "controllers and compute hosts. Drives of both kinds need an alias each."
        )


def like_devices() -> Findings:
    # Virtual functions share their parent's provider, and neutron's have none.
    providers = {
        (found["parent_addr"] or found["address"], _class_of(found, spec.get_tags()))
        for found, spec in this_host.offered()
        if not spec.get_tags().get("physical_network")
    }
    if not (providers and CONF.pci.report_in_placement):
        yield skipped("this host has no PCI device in placement")
        return
    ((name, count),) = collections.Counter(name for _, name in providers).most_common(1)
    if count <= _MOST_LIKE_DEVICES:
        return
    try:
        missing, unread = _missing_in_placement(), ""
    except (OSError, cfg.ParseError, ValueError) as error:
        missing = list(_ADVISED)
        unread = f"That was not checked ({error}): give a copy with --placement-config."
    if missing:
        options = " and ".join(f"{option} = {_ADVISED[option]}" for option in missing)
        yield warning(
            f"This host has {count} devices of {name}, so a request for several can "
            f"stall placement. In placement.conf, set [placement] {options}, and for "
            "flavors with more than four, [workarounds] "
            f"optimize_for_wide_provider_trees = true. {unread}".strip()
        )


def _aliases() -> list[dict[str, Any]]:
    known = []
    for line in CONF.pci.alias:
        try:
            alias = json.loads(line)
        except ValueError:
            alias = None
        if not (isinstance(alias, dict) and "name" in alias):
            raise errors.SettingsError(
                "[pci] alias", f"{line} is not valid", "Give a JSON object with a name"
            )
        known.append(alias)
    return known


def _asks_for(
    alias: Mapping[str, Any], found: Mapping[str, Any], tags: Mapping[str, str]
) -> bool:
    wanted, present = (
        translator.get_traits(one.get("traits", "")) for one in (alias, tags)
    )
    return (
        _class_of(alias, alias) == _class_of(found, tags)
        and all(alias.get(key, found[key]).lower() == found[key] for key in _IDS)
        # Nova adds standard traits of its own.
        and {trait for trait in wanted if trait.startswith("CUSTOM_")} <= present
    )


def _class_of(ids: Mapping[str, Any], tags: Mapping[str, str]) -> str:
    return str(
        translator.get_resource_class(tags.get("resource_class"), *map(ids.get, _IDS))
    )


def _has_sriov(address: str) -> bool:
    """As libvirt has it: the capability counts, even with no virtual function."""
    total = this_host.sysfs(address) / "sriov_totalvfs"
    return total.exists() and int(total.read_text()) > 0


def _missing_in_placement() -> list[str]:
    """Read the file, because placement's API does not tell its settings."""
    sections: dict[str, dict[str, list[str]]] = {}
    cfg.ConfigParser(CONF.placement_config, sections).parse()
    given = {key: values[-1] for key, values in sections.get("placement", {}).items()}
    in_order = {
        _LIMIT: int(given.get(_LIMIT) or -1) > 0,
        _STRATEGY: given.get(_STRATEGY) == _ADVISED[_STRATEGY],
    }
    return [option for option, fine in in_order.items() if not fine]


def placement_release() -> Findings:
    if not this_host.has_one_time_use_specs():
        yield skipped("[pci] device_spec has no one_time_use entry")
    elif not _moves_reserved_allocations(Placement(report.report_client_singleton())):
        yield note(
            "Placement is older than 14, so a server with such a device moves only "
            "if the controller hooks are loaded. Run this check on a controller too."
        )


def _moves_reserved_allocations(placement: Placement) -> bool:
    """Try it on a provider of our own: placement's API does not tell its release."""
    provider, first, second = (str(uuid.uuid4()) for _ in range(3))
    owner = {"project_id": provider, "user_id": provider}
    holding = {provider: {"resources": {"PCI_DEVICE": 1}}}
    taken = owner | {"allocations": holding, "consumer_generation": None}
    given_up = owner | {"allocations": {}, "consumer_generation": 1}

    def stock(generation: int, reserved: int) -> None:
        inventories = {"PCI_DEVICE": {"total": 1, "reserved": reserved}}
        placement.replace(provider, "inventories", inventories, generation)

    name = f"nova-pcicare-status-{provider}"
    placement.send("post", "/resource_providers", {"uuid": provider, "name": name})
    try:
        stock(generation=0, reserved=0)
        placement.send("put", f"/allocations/{first}", taken)
        stock(generation=2, reserved=1)
        try:
            placement.send("post", "/allocations", {first: given_up, second: taken})
        except PlacementError as error:
            if error.status == 409:
                return False
            raise
        return True
    finally:
        for consumer in (first, second):
            with contextlib.suppress(PlacementError):
                placement.send("delete", f"/allocations/{consumer}")
        placement.send("delete", f"/resource_providers/{provider}")
