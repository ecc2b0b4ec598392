"""Finds the hosts that a hypervisor type keeps servers off, before it is removed."""

from __future__ import annotations

import collections
import json

import sqlalchemy as sa

from nova_pcicare.images.hv_type.deployment import Deployment
from nova_pcicare.images.hv_type.report import shown

# Disabled hosts count, since they can be enabled again.
HOSTS = sa.text(
    "SELECT supported_instances, hypervisor_type FROM compute_nodes WHERE deleted = 0"
)


def objection(cloud: Deployment, old: str) -> str | None:
    """Why the type must not be removed in this cloud, and what to do instead."""
    hosts = _hosts_by_types(cloud)
    meant = {"qemu", "kvm"} if old == "qemu" else {old}
    others: collections.Counter[str] = collections.Counter()
    for types, count in hosts.items():
        if not types & meant:
            others["kvm" if "kvm" in types else "/".join(sorted(types))] += count
    # A type that no host has, in a cloud of one kind, only keeps servers from moving.
    only_others = sum(others.values()) == sum(hosts.values())
    obsolete = old != "qemu" and len(others) == 1 and only_others
    if not others or obsolete:
        return None
    listed = ", ".join(f"{n} {shown(kind)}" for kind, n in sorted(others.items()))
    if old != "qemu":
        remedy = "Name the type that they need with --to"
    elif any("qemu" in types and "kvm" not in types for types in hosts):
        remedy = (
            "Enable CompatImagePropertiesFilter, or use --to kvm if no server needs "
            "the hosts that advertise only qemu"
        )
    else:
        remedy = "Use --to kvm instead"
    return (
        f"Nothing was changed. Without the type {shown(old)}, servers could be "
        f"scheduled to this cloud's other hosts ({listed}). {remedy}. If something "
        "else keeps them apart, such as aggregates, add --force."
    )


def _hosts_by_types(cloud: Deployment) -> collections.Counter[frozenset[str]]:
    hosts: collections.Counter[frozenset[str]] = collections.Counter()
    for uuid in cloud.cell_uuids():
        with cloud.guard(uuid), cloud.cell(uuid).database.connect() as connection:
            for supported, driver in connection.execute(HOSTS):
                types = {entry[1] for entry in json.loads(supported or "[]")}
                # A host that advertises nothing takes only images that ask nothing.
                hosts[frozenset(types or {driver.lower()})] += 1
    return hosts
