"""``openstack pcicare device list|hold``, a plugin of the standard client."""

import argparse
from typing import Any

from cliff import lister

from nova_pcicare import commands
from nova_pcicare.commands import Command, argument, state_filter
from nova_pcicare.devices.commands import fleet
from nova_pcicare.devices.rules.states import State

# The names by which the client takes in a plugin.
API_NAME = "pcicare"
API_VERSION_OPTION = "os_pcicare_api_version"
API_VERSIONS = {"1": "nova_pcicare.devices.commands.fleet.Fleet"}
DEFAULT_API_VERSION = "1"

COLUMNS = ("host", "address", "state", "on_hold", "provider_uuid")


def build_option_parser(parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
    return parser


def make_client(manager: Any) -> fleet.Fleet:
    from keystoneauth1 import adapter

    return fleet.Fleet(
        adapter.Adapter(
            manager.session,
            service_type="placement",
            interface=manager.interface,
            region_name=manager.region_name,
        )
    )


class _FleetCommand(Command):
    auth_required = True
    arguments = [
        argument(
            "--host",
            "The compute node's name in placement, with or without its domain.",
        )
    ]

    @property
    def client(self) -> fleet.Fleet:
        client: fleet.Fleet = self.app.client_manager.pcicare
        return client


class List(_FleetCommand, lister.Lister):
    """List every one-time-use device, with its host and state."""

    arguments = [state_filter(state.value for state in fleet.STATES)]

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        states = list(map(State, parsed_args.state or fleet.STATES))
        rows = self.client.rows(parsed_args.host, states)
        return commands.table(COLUMNS, rows, parsed_args.formatter)


class Hold(_FleetCommand):
    """Keep a device reserved and unerased, even if its host is down."""

    arguments = [argument("device", "Provider UUID or name, or PCI address.")]

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        device = self.client.find(parsed_args.device, parsed_args.host)
        self.client.hold(device)
        self.say(
            f"{device.host} will start no erase of {device.address}. To end the hold, "
            f"run 'nova-pcicare device release {device.address}' there."
        )
