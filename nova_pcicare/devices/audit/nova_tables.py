"""The columns of nova's tables that the audit reads."""

from __future__ import annotations

import datetime
from typing import Any

import sqlalchemy as sa

#: ``nova-manage db archive_deleted_rows`` moves rows to the second kind of table.
PREFIXES = ("", "shadow_")
COLUMNS = {
    "compute_nodes": "id host hypervisor_type deleted deleted_at",
    "instances": "uuid project_id host launched_on launched_at created_at deleted_at",
    "instance_actions": "id instance_uuid",
    "instance_actions_events": "action_id event host created_at",
    "instance_extra": "instance_uuid pci_requests",
    "migrations": "id instance_uuid source_compute dest_compute status migration_type "
    "created_at updated_at",
    "pci_devices": "id compute_node_id address instance_uuid extra_info deleted",
}
_TIME = "%Y-%m-%dT%H:%M:%SZ"


def table(prefix: str, name: str) -> Any:
    columns = (
        sa.column(column, sa.DateTime if column.endswith("_at") else None)
        for column in COLUMNS[name].split()
    )
    return sa.table(prefix + name, *columns)


def timestamp(moment: datetime.datetime) -> str:
    return moment.strftime(_TIME)


def moment(timestamp: str) -> datetime.datetime:
    return datetime.datetime.strptime(timestamp, _TIME)
