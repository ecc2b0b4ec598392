"""nova-pcicare pool create, show, list, remove-host and delete."""

import argparse
from collections.abc import Callable, Sequence
from typing import Any
import uuid

from cliff import command, lister, show

from nova_pcicare import errors, output

# The first two are placement's own limits.
_MAX_GB = 2**31 - 1
_MAX_NAME = 200
_MAX_RATIO = 1000
_AUTO = "auto"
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


class _PoolCommand(show.ShowOne):
    def take_action(
        self, parsed_args: argparse.Namespace
    ) -> tuple[Sequence[str], Sequence[Any]]:
        from nova_pcicare.pools.commands import connection, pool_report

        conf = self.app.conf  # type: ignore[attr-defined]
        placement, storage = connection.placement(conf), connection.storage(conf)
        pool = self._pool(parsed_args, placement, storage)
        report = pool_report.PoolReport(placement, pool, storage).report()
        names, values = output.one(report, parsed_args.formatter)
        if parsed_args.formatter == "table":
            lines = [output.cell(problem, "table") for problem in report["problems"]]
            values[names.index("problems")] = "\n".join(lines)
        return names, values

    def _pool(self, arguments: argparse.Namespace, placement: Any, storage: Any) -> Any:
        raise NotImplementedError


class Show(_PoolCommand):
    """Show a disk pool's hosts, capacity and use, and anything amiss."""

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        parser.add_argument(
            "name", nargs="?", type=_name, help="Name or UUID. Default: the only pool."
        )
        return parser

    def _pool(self, arguments: argparse.Namespace, placement: Any, storage: Any) -> Any:
        from nova_pcicare.pools import lookup

        return lookup.pool(placement, arguments.name)


class Create(_PoolCommand):
    """Make a disk pool and add hosts to it. Repeat it to add more, or to resize."""

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        add = parser.add_argument
        add("name", type=_new_name, help="The name of the pool's provider.")
        add(
            "--host",
            action="extend",
            type=_names,
            default=[],
            metavar="NODE[,NODE]",
            help="A compute node on this storage, by name or UUID; may be repeated.",
        )
        add(
            "--aggregate",
            action="append",
            type=_aggregate,
            default=[],
            metavar="UUID",
            help="Share the pool with every host that is, or will be, in this "
            "aggregate; may be repeated.",
        )
        add(
            "--size",
            type=_size,
            metavar="GB|auto",
            help="A fixed size, or auto: measure this compute host's storage, "
            "and follow it. Default: unchanged, at first auto.",
        )
        add(
            "--new-storage",
            action="store_true",
            help="The pool's storage was replaced: it is now this compute host's.",
        )
        add(
            "--reserved",
            type=_gigabytes(0),
            metavar="GB",
            help="Room to keep free. Default: unchanged, at first 0.",
        )
        add(
            "--allocation-ratio",
            type=_ratio,
            metavar="RATIO",
            help="How far to overcommit. Default: unchanged, at first 1.",
        )
        return parser

    def _pool(self, arguments: argparse.Namespace, placement: Any, storage: Any) -> Any:
        from nova_pcicare.pools.commands import creation

        request = creation.PoolRequest(
            arguments.name,
            arguments.host,
            arguments.aggregate,
            None if arguments.size == _AUTO else arguments.size,
            arguments.reserved,
            arguments.allocation_ratio,
            measure=arguments.size == _AUTO,
            new_storage=arguments.new_storage,
        )
        return creation.create(placement, request, storage)


class RemoveHost(_PoolCommand):
    """Take hosts out of a disk pool. They then count their own disks again."""

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        add = parser.add_argument
        add("name", type=_name, help="The pool's name or UUID.")
        nodes: dict[str, Any] = {
            "type": _names,
            "default": [],
            "metavar": "NODE[,NODE]",
        }
        add("nodes", nargs="*", help="Compute nodes, by name or UUID.", **nodes)
        add(
            "--host",
            action="extend",
            help="The same, as `pool create` takes it.",
            **nodes,
        )
        add("--all", action="store_true", help="Every host, however it was added.")
        return parser

    def _pool(self, arguments: argparse.Namespace, placement: Any, storage: Any) -> Any:
        from nova_pcicare.pools import lookup
        from nova_pcicare.pools.commands import removal

        hosts = [name for names in arguments.nodes for name in names] + arguments.host
        if bool(hosts) == arguments.all:
            raise errors.PciCareError("Name the hosts to remove, or give --all alone.")
        pool = lookup.pool(placement, arguments.name)
        if arguments.all:
            removal.remove_all_hosts(placement, pool)
        else:
            removal.remove_hosts(placement, pool, hosts)
        return pool


class List(lister.Lister):
    """List the disk pools. `pool show` names a pool's hosts and problems."""

    def take_action(self, parsed_args: argparse.Namespace) -> tuple[Any, Any]:
        from nova_pcicare.pools import lookup
        from nova_pcicare.pools.commands import connection, pool_report

        conf = self.app.conf  # type: ignore[attr-defined]
        placement, storage = connection.placement(conf), connection.storage(conf)
        rows = []
        for pool in sorted(lookup.pools(placement), key=lambda pool: pool.name):
            row = pool_report.PoolReport(placement, pool, storage).report()
            row["host_count"] = len(row["hosts"])
            row["problem_count"] = len(row["problems"])
            rows.append(row)
        return output.table(_LIST_COLUMNS, rows, parsed_args.formatter)


class Delete(command.Command):
    """Delete a disk pool that has no hosts and no allocations left."""

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        parser.add_argument("name", type=_name, help="The pool's name or UUID.")
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        from nova_pcicare.pools import lookup
        from nova_pcicare.pools.commands import connection, removal

        placement = connection.placement(self.app.conf)  # type: ignore[attr-defined]
        removal.delete(placement, lookup.pool(placement, parsed_args.name))
