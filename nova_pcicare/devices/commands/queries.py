"""``nova-pcicare device list|show|history``"""

from __future__ import annotations

import argparse
from typing import Any

from cliff import lister, show

from nova_pcicare import commands
from nova_pcicare.commands import argument, flag, number_up_to
from nova_pcicare.devices.commands import filters
from nova_pcicare.devices.commands.hosts import DEVICE, HostCommand
from nova_pcicare.devices.commands.remembered import Remembering
from nova_pcicare.devices.operations.device_filter import DeviceFilter
from nova_pcicare.devices.operations.reads import MOST_ENTRIES
from nova_pcicare.devices.rules import states

LIST_COLUMNS = ["address", "state", "serial", "server_uuid", "since", "waiting_for"]
LIST_COLUMNS += ["present"]
#: A table has these only with ``--long``, or with the filter on one.
_BY_FILTER = {
    "project": "project_id",
    "model": "model",
    "firmware": "firmware",
    "size": "capacity_bytes",
    "wear": "wear_percent",
    "held_for": "hold",
}
LONG_COLUMNS = [*LIST_COLUMNS, *_BY_FILTER.values()]
HISTORY_COLUMNS = ("time", "address", "state", "server_uuid", "note")


class List(Remembering, commands.FleetListing, lister.Lister):
    """List one-time-use devices, and what each waits for.

    A device must match each kind of filter that you give. A size matches within a
    hundredth, and a bare number is in GB. Model, firmware, size and wear are as
    the drive's last clean found them, so a drive that has had none matches no
    filter on them.

    A host that does not answer gets one row, whatever the filters ask for.
    """

    arguments = [
        *filters.FILTERS,
        flag(
            "--long", "Put project, model, firmware, size, wear and hold in the table."
        ),
    ]

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        answers, rows = self.ask("list"), []
        wanted, blank = filters.given(parsed_args), dict.fromkeys(LONG_COLUMNS)
        for host, found in answers.results.items():
            for row in found["devices"]:
                if not self.local and found["observe_only"]:
                    row["state"] = states.UNPROTECTED
                if wanted is None or wanted.matches(row):
                    rows.append(blank | row | {"host": host})
        # Whatever the filter, since such a host may have devices in any state.
        for host, error in answers.failures.items():
            said = {"host": host, "state": f"host-{error.code}"}
            rows.append(blank | said | {"waiting_for": str(error)})
        self.unanswered = answers.none_from(self.hosts)
        rows.sort(key=lambda row: str(row["host"]))
        columns = ["host"] * (not self.local) + _columns(parsed_args, wanted)
        return commands.table(columns, rows, parsed_args.formatter)


def _columns(arguments: argparse.Namespace, wanted: DeviceFilter | None) -> list[str]:
    if arguments.formatter != "table" or arguments.long or arguments.columns:
        return LONG_COLUMNS
    return LIST_COLUMNS + [
        column
        for name, column in _BY_FILTER.items()
        if getattr(wanted, name, None) or column in arguments.sort_columns
    ]


class Show(Remembering, show.ShowOne):
    """Show one device, and why it is not available if it is not."""

    arguments = [DEVICE]

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        host, row = self.ask_about(parsed_args.device, "show")
        return commands.one(row | {"host": host}, parsed_args.formatter)


class History(HostCommand, lister.Lister):
    """List what happened to one device, oldest first."""

    arguments = [
        DEVICE,
        argument(
            "--limit",
            "How many to show. Default: 50.",
            type=number_up_to(MOST_ENTRIES),
            default=50,
        ),
    ]

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        _, found = self.ask_about(
            parsed_args.device, "history", limit=parsed_args.limit
        )
        return commands.table(HISTORY_COLUMNS, found["events"], parsed_args.formatter)
