"""nova-pcicare pool create, show, list, remove-host and delete."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Sequence
import functools
import pathlib
from typing import TYPE_CHECKING, Any
import uuid

from cliff import lister, show
from oslo_config import cfg

from nova_pcicare import commands, errors
from nova_pcicare.boundary import connection
from nova_pcicare.boundary.placement import Provider
from nova_pcicare.commands import Command, argument, flag
from nova_pcicare.pools import backing, host_storage, lookup
from nova_pcicare.pools.commands import creation, pool_report, removal
from nova_pcicare.pools.placement import Placement

if TYPE_CHECKING:
    from nova_pcicare.pools.commands.cloud import Cloud

# The first two are placement's own limits.
_MAX_GB = 2**31 - 1
_MAX_NAME = 200
_MAX_RATIO = 1000
_AUTO = "auto"
_OF_NOVA = [
    cfg.StrOpt("compute_driver"),
    cfg.StrOpt("instances_path", default="$state_path/instances"),
]
_OF_LIBVIRT = [
    cfg.StrOpt("images_type"),
    cfg.StrOpt("images_rbd_pool", default="rbd"),
    cfg.StrOpt("images_rbd_ceph_conf"),
    cfg.StrOpt("rbd_user"),
]
_LIST_COLUMNS = (
    "name",
    "uuid",
    "host_count",
    "measured",
    "total_gb",
    "capacity_gb",
    "allocated_gb",
    "problem_count",
)


def _gigabytes(least: int) -> Callable[[str], int]:
    def parse(given: str) -> int:
        number = given.lower().strip().removesuffix("b").removesuffix("i")
        factor = 1024 if number.endswith("t") else 1
        digits = (number[:-1] if number.endswith(("g", "t")) else number).strip()
        if digits.isdecimal() and least <= int(digits) * factor <= _MAX_GB:
            return int(digits) * factor
        raise argparse.ArgumentTypeError(
            f"give a whole number of GB from {least} to {_MAX_GB}, such as 78 or 2T"
        )

    return parse


def _size(given: str) -> int | str:
    return _AUTO if given.strip().lower() == _AUTO else _gigabytes(1)(given)


def _ratio(given: str) -> float:
    try:
        if 0 < float(given) <= _MAX_RATIO:
            return float(given)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"give a number above 0, up to {_MAX_RATIO}")


def _name(given: str) -> str:
    name = given.strip()
    if not 0 < len(name) <= _MAX_NAME or not name.isprintable():
        raise argparse.ArgumentTypeError(f"give 1 to {_MAX_NAME} printable characters")
    return name


def _new_name(given: str) -> str:
    if given.strip().lower() in ("auto", "none"):
        raise argparse.ArgumentTypeError(
            "shared_disk_provider reserves that word; choose another name"
        )
    return _name(given)


def _names(given: str) -> list[str]:
    return [_name(name) for name in given.split(",")]


def _aggregate(given: str) -> str:
    try:
        return str(uuid.UUID(given.strip()))
    except ValueError:
        raise argparse.ArgumentTypeError(
            "give the uuid from `openstack aggregate show`"
        ) from None


_NODES: dict[str, Any] = {"type": _names, "default": [], "metavar": "NODE[,NODE]"}


class _PoolCommand(Command):
    """Finds placement and the storage from nova.conf, without importing nova."""

    @functools.cached_property
    def placement(self) -> Placement:
        return Placement(connection.placement_client(self.app.conf))

    @functools.cached_property
    def cloud(self) -> Cloud | None:
        """None on a compute host, which cannot find the other services."""
        if not self.app.conf.api_database.connection:
            return None
        # Here, since its libraries are slow to import.
        from nova_pcicare.pools.commands.cloud import Cloud

        return Cloud(self.app.conf)

    def storage_of(self, members: Sequence[Provider]) -> backing.Backing:
        """Installers write ``compute_driver`` into controllers' files too."""
        conf = self.app.conf
        connection.register(conf, _OF_NOVA)
        connection.register(conf, _OF_LIBVIRT, "libvirt")
        try:
            node = pathlib.Path(conf.state_path, "compute_id").read_text().strip()
            is_member = node in [member.uuid for member in members]
        except OSError:
            is_member = not (conf.api_database.connection or conf.database.connection)
        if conf.compute_driver and is_member:
            return host_storage.from_conf(conf)
        if self.cloud:
            return self.cloud.storage_of(members)
        raise backing.NoMember(
            "This host is none of the pool's, and has no [api_database] by which to "
            "find one. Run this on one of them or on a controller, or give --size."
        )

    def report(self, pool: Provider) -> dict[str, Any]:
        return pool_report.PoolReport(self.placement, pool, self.storage_of).report()


class _ShowingPool(_PoolCommand, show.ShowOne):
    def shown(self, pool: Provider, formatter: str) -> Any:
        report = self.report(pool)
        names, values = commands.one(report, formatter)
        if formatter == "table":
            lines = [commands.cell(problem, "table") for problem in report["problems"]]
            values[names.index("problems")] = "\n".join(lines)
        return names, values


class Show(_ShowingPool):
    """Show a disk pool's hosts, capacity and use, and anything amiss."""

    arguments = [
        argument("name", "Name or UUID. Default: the only pool.", nargs="?", type=_name)
    ]

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        pool = lookup.pool(self.placement, parsed_args.name)
        return self.shown(pool, parsed_args.formatter)


class Create(_ShowingPool):
    """Make a disk pool and add hosts to it. Repeat it to add more, or to resize.

    On a controller it has one of the pool's hosts measure the storage, and adds no
    host while a scheduler or a conductor lacks the controller hooks. On a compute
    host it cannot check for them.

    The hosts' reserved_host_disk_mb and disk_allocation_ratio do not apply to a
    pool. --max-disk cannot be less than a server already has.
    """

    arguments = [
        argument("name", "The name of the pool's provider.", type=_new_name),
        argument(
            "--host",
            "A compute node on this storage, by name or UUID; may be repeated.",
            action="extend",
            **_NODES,
        ),
        argument(
            "--aggregate",
            "Share the pool with every host that is, or will be, in this "
            "aggregate; may be repeated.",
            action="append",
            type=_aggregate,
            default=[],
            metavar="UUID",
        ),
        argument(
            "--size",
            "A fixed size, or auto: measure the storage on one of its hosts, "
            "and follow it. Default: unchanged, at first auto.",
            type=_size,
            metavar="GB|auto",
        ),
        flag(
            "--new-storage",
            "The pool's storage was replaced: it is now what its hosts have.",
        ),
        argument(
            "--reserved",
            "Room to keep free. Default: unchanged, at first 0.",
            type=_gigabytes(0),
            metavar="GB",
        ),
        argument(
            "--max-disk",
            "The most that one server's disks may take, or 0 for no limit. Default: "
            "unchanged, at first 0.",
            type=_gigabytes(0),
            metavar="GB",
        ),
        argument(
            "--allocation-ratio",
            "How far to overcommit. Default: unchanged, at first 1.",
            type=_ratio,
            metavar="RATIO",
        ),
    ]

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        request = creation.PoolRequest(
            parsed_args.name,
            parsed_args.host,
            parsed_args.aggregate,
            None if parsed_args.size == _AUTO else parsed_args.size,
            parsed_args.reserved,
            parsed_args.allocation_ratio,
            parsed_args.max_disk,
            measure=parsed_args.size == _AUTO,
            new_storage=parsed_args.new_storage,
        )
        if request.hosts or request.aggregates:
            self._require_hooks()
        pool = creation.create(self.placement, request, self.storage_of)
        return self.shown(pool, parsed_args.formatter)

    def _require_hooks(self) -> None:
        answering = self.app.conf.pcicare.remote_commands
        if lacking := answering and self.cloud and self.cloud.lacking_hooks():
            raise errors.PciCareError(
                f"These lack the controller hooks for pools: {', '.join(lacking)}. A "
                "pool would then break boots in availability zones, and `nova-manage "
                "placement audit --delete` would delete its allocations. Add driver = "
                "pcicare to their [oslo_messaging_notifications], and restart them."
            )


class RemoveHost(_ShowingPool):
    """Take hosts out of a disk pool. They then count their own disks again.

    It refuses a host that shares the pool through another aggregate, which may be
    a zone. --all takes the pool out of all its aggregates.
    """

    arguments = [
        argument("name", "The pool's name or UUID.", type=_name),
        argument("nodes", "Compute nodes, by name or UUID.", nargs="*", **_NODES),
        argument(
            "--host", "The same, as `pool create` takes it.", action="extend", **_NODES
        ),
        flag("--all", "Every host, however it was added."),
    ]

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        hosts = [
            name for names in parsed_args.nodes for name in names
        ] + parsed_args.host
        if bool(hosts) == parsed_args.all:
            raise errors.PciCareError("Name the hosts to remove, or give --all alone.")
        pool = lookup.pool(self.placement, parsed_args.name)
        if parsed_args.all:
            removal.remove_all_hosts(self.placement, pool)
        else:
            removal.remove_hosts(self.placement, pool, hosts)
        return self.shown(pool, parsed_args.formatter)


class List(_PoolCommand, lister.Lister):
    """List the disk pools. `pool show` names a pool's hosts and problems."""

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        rows = []
        for pool in sorted(lookup.pools(self.placement), key=lambda pool: pool.name):
            row = self.report(pool)
            row["host_count"] = len(row["hosts"])
            row["problem_count"] = len(row["problems"])
            rows.append(row)
        return commands.table(_LIST_COLUMNS, rows, parsed_args.formatter)


class Delete(_PoolCommand, commands.Action):
    """Delete a disk pool that has no hosts and no allocations left."""

    arguments = [argument("name", "The pool's name or UUID.", type=_name)]

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        pool = lookup.pool(self.placement, parsed_args.name)
        removal.delete(self.placement, pool)
        self.result = [{"name": pool.name, "uuid": pool.uuid}]
