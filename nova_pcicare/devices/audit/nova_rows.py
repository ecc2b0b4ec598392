"""Nova's rows of the PCI devices of deleted hosts, with our notes on them.

Nova keeps these when it deletes a host, and later moves them to its shadow tables.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
import json
from typing import Any

import sqlalchemy as sa

from nova_pcicare.devices.audit import nova_tables
from nova_pcicare.devices.audit.nova_tables import PREFIXES, table
from nova_pcicare.devices.audit.records import GoneDrive

_CLAIM, _RETIRED = "pcicare_claim", "pcicare_retired"


def gone_drives(database: Any) -> list[GoneDrive]:
    found = {drive.key: drive for _, _, drive in _read(database)}
    projects: dict[str | None, str] = {}
    wanted = {drive.server_uuid for drive in found.values()}
    for prefix in PREFIXES:
        servers = table(prefix, "instances").c
        if missing := wanted - projects.keys():
            query = sa.select(servers.uuid, servers.project_id)
            projects.update(
                database.execute(query.where(servers.uuid.in_(list(missing)))).all()
            )
    return [d._replace(project_id=projects.get(d.server_uuid)) for d in found.values()]


def retire(
    retired: Mapping[tuple[str, str, str], GoneDrive], database: Any
) -> list[Any]:
    """Note their fates. Return the keys of those that have a row in this database."""
    done = []
    for devices, row, drive in list(_read(database)):
        if now := retired.get(drive.key):
            info = json.loads(row.extra_info)
            # Nova takes the row up again if the host comes back after all.
            info[_RETIRED] = json.dumps([info[_CLAIM], now.fate, now.note])
            change = sa.update(devices).where(devices.c.id == row.id)
            database.execute(change.values(extra_info=json.dumps(info)))
            done.append(drive.key)
    # SQLAlchemy 1.4's own connection has no commit().
    database.connection.commit()
    return done


def _read(database: Any) -> Iterator[tuple[Any, Any, GoneDrive]]:
    """Yield the table, the row and the drive, of the latest host of each name last."""
    nodes = {}
    for prefix in PREFIXES:
        known = table(prefix, "compute_nodes")
        deleted = sa.select(known).where(
            known.c.deleted != 0, known.c.hypervisor_type != "ironic"
        )
        nodes.update({node.id: node for node in database.execute(deleted)})
    for prefix in reversed(PREFIXES) if nodes else ():
        devices = table(prefix, "pci_devices")
        query = sa.select(devices).where(
            devices.c.compute_node_id.in_(list(nodes)),
            devices.c.deleted == 0,
            devices.c.extra_info.contains(_CLAIM),
        )
        for row in database.execute(query.order_by(devices.c.id)).all():
            info, node = json.loads(row.extra_info), nodes[row.compute_node_id]
            server, serial, *_ = json.loads(info[_CLAIM])
            claim, *fate = json.loads(info.get(_RETIRED, "[null]"))
            yield (
                devices,
                row,
                GoneDrive(
                    *(node.host, row.address, serial or ""),
                    *(row.instance_uuid or server, None, True),
                    nova_tables.timestamp(node.deleted_at),
                    *(fate if claim == info[_CLAIM] else ()),
                ),
            )
