"""nova-pcicare node list and show."""

import argparse
from collections.abc import Iterator
import contextlib
import re
from typing import Any
import warnings

from cliff import lister, show

from nova_pcicare import commands, errors
from nova_pcicare.commands import Command, argument, state_filter

STATES = ("offered", "reserved", "allocated", "unregistered")
COLUMNS = ("uuid", "name", "resource_class", "shard", "state", "reason")


@contextlib.contextmanager
def _report(conf: Any) -> Iterator[Any]:
    with warnings.catch_warnings():
        # Nova's libraries would bury the table under their deprecations.
        warnings.simplefilter("ignore")
        from nova_pcicare.ironic import reader
        from nova_pcicare.ironic.commands import node_report

        try:
            yield node_report.NodeReport(conf)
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


class List(Command, lister.Lister):
    """List Ironic's nodes, and say why each is not offered to builds.

    It needs credentials in [ironic] and [placement], covers every shard, and works
    while nova-compute is down. A node is offered, reserved, allocated (not
    reserved, but a server holds it) or unregistered (placement has no inventory
    for it).
    """

    arguments = [state_filter(STATES)]

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        states = parsed_args.state or STATES
        with _report(self.app.conf) as report:
            rows = [row for row in report.all() if row["state"] in states]
        return commands.table(COLUMNS, rows, parsed_args.formatter)


class Show(Command, show.ShowOne):
    """Show a bare-metal node as Ironic and placement have it."""

    arguments = [argument("node", "Its name or UUID in Ironic.", type=_node)]

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        with _report(self.app.conf) as report:
            return commands.one(report.one(parsed_args.node), parsed_args.formatter)
