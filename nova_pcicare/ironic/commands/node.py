"""nova-pcicare node list and show."""

import argparse
from collections.abc import Iterator, Sequence
import contextlib
import re
from typing import Any
import warnings

from cliff import lister, show

from nova_pcicare import errors, output

STATES = ("offered", "reserved", "allocated", "unregistered")
COLUMNS = ("uuid", "name", "resource_class", "shard", "state", "reason")


@contextlib.contextmanager
def _report(conf: Any) -> Iterator[Any]:
    with warnings.catch_warnings():
        # Nova's libraries would bury the table under their deprecations.
        warnings.simplefilter("ignore")
        from nova_pcicare.boundary.connection import placement_client
        from nova_pcicare.boundary.placement import Placement
        from nova_pcicare.ironic import reader
        from nova_pcicare.ironic.commands import connection, node_report

        ironic, placement = connection.ironic(conf), Placement(placement_client(conf))
        scope = conf.ironic.shard, conf.ironic.conductor_group
        try:
            yield node_report.NodeReport(
                reader.Reader(lambda: ironic, *scope), placement
            )
        except reader.NoAnswer as error:
            raise errors.PciCareError(
                f"Ironic does not answer: {error}. Check that it is up, and the "
                "credentials in [ironic]."
            ) from error


def _node(given: str) -> str:
    name = given.strip()
    # Ironic allows no other names, and these three would address no node.
    if not re.fullmatch(r"[A-Za-z0-9._~-]+", name) or name in (".", "..", "detail"):
        raise argparse.ArgumentTypeError("give a node's name or UUID")
    return name


class List(lister.Lister):
    """List Ironic's nodes, and say why each is not offered to builds."""

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        parser.add_argument(
            "--state",
            action="append",
            type=lambda typed: typed.strip().lower(),
            choices=STATES,
            help="Only nodes in this state; may be repeated.",
        )
        return parser

    def take_action(
        self, parsed_args: argparse.Namespace
    ) -> tuple[Sequence[str], Sequence[Any]]:
        states = parsed_args.state or STATES
        with _report(self.app.conf) as report:  # type: ignore[attr-defined]
            rows = [row for row in report.all() if row["state"] in states]
        return output.table(COLUMNS, rows, parsed_args.formatter)


class Show(show.ShowOne):
    """Show a bare-metal node as Ironic and placement have it."""

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)
        parser.add_argument("node", type=_node, help="Its name or UUID in Ironic.")
        return parser

    def take_action(
        self, parsed_args: argparse.Namespace
    ) -> tuple[Sequence[str], Sequence[Any]]:
        with _report(self.app.conf) as report:  # type: ignore[attr-defined]
            return output.one(report.one(parsed_args.node), parsed_args.formatter)
