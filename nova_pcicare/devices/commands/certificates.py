"""``nova-pcicare device certificate``"""

from __future__ import annotations

import argparse
from typing import Any

from cliff import show

from nova_pcicare import commands, errors
from nova_pcicare.commands import argument
from nova_pcicare.devices.commands.hosts import DEVICE, HostCommand


class Certificate(HostCommand, show.ShowOne):
    """Print the record of a device's latest clean."""

    arguments = [
        DEVICE,
        argument(
            "--server",
            "Print the clean that erased this server's data instead.",
            metavar="UUID",
        ),
    ]

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        server = (parsed_args.server or "").strip().lower() or None
        _, found = self.ask_about(parsed_args.device, "certificate", server=server)
        if found["certificate"] is None:
            raise errors.PciCareError(
                f"The ledger has no matching certificate for {found['address']}. "
                f"See 'nova-pcicare device history {found['address']}'."
            )
        return commands.one(found["certificate"], parsed_args.formatter)
