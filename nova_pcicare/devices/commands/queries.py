"""``nova-pcicare device list|show|history``"""

from __future__ import annotations

import argparse
from typing import Any

from cliff import lister, show

from nova_pcicare import commands
from nova_pcicare.commands import argument, number_up_to, state_filter
from nova_pcicare.devices.commands.hosts import DEVICE, HostCommand
from nova_pcicare.devices.operations.reads import MOST_ENTRIES
from nova_pcicare.devices.rules import states

LIST_COLUMNS = ["address", "state", "serial", "server_uuid", "since", "waiting_for"]
LIST_COLUMNS += ["present"]
HISTORY_COLUMNS = ("time", "address", "state", "server_uuid", "note")


class List(HostCommand, lister.Lister):
    """List one-time-use devices, and what each waits for."""

    arguments = [state_filter([*states.SHOWN, states.DEPARTED, states.UNPROTECTED])]

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        answers, wanted, rows = self.ask("list"), set(parsed_args.state or ()), []
        for host, found in answers.results.items():
            for row in found["devices"]:
                if self.others and found["observe_only"]:
                    row["state"] = states.UNPROTECTED
                is_in = {row["state"], row["unaccounted"] and states.DEPARTED}
                if not wanted or wanted & is_in:
                    rows.append(row | {"host": host})
        # Whatever the filter, since such a host may have devices in any state.
        for host, error in answers.failures.items():
            said = {"host": host, "state": f"host-{error.code}"}
            rows.append(
                dict.fromkeys(LIST_COLUMNS) | said | {"waiting_for": str(error)}
            )
        rows.sort(key=lambda row: str(row["host"]))
        columns = LIST_COLUMNS if self.local else ["host", *LIST_COLUMNS]
        return commands.table(columns, rows, parsed_args.formatter)


class Show(HostCommand, show.ShowOne):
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
