"""``openstack pcicare device list|hold``, a plugin of the standard client."""

import argparse
import dataclasses
from typing import Any
import uuid

from cliff import lister

from nova_pcicare import commands
from nova_pcicare.boundary import placement
from nova_pcicare.commands import Command, argument, state_filter
from nova_pcicare.devices.commands import placement_view
from nova_pcicare.devices.left_requests import LeftRequest

# The names by which the client takes in a plugin.
API_NAME = "pcicare"
API_VERSION_OPTION = "os_pcicare_api_version"
API_VERSIONS = {"1": "nova_pcicare.devices.commands.placement_view.Fleet"}
DEFAULT_API_VERSION = "1"

COLUMNS = ("host", "address", "state", "on_hold", "provider_uuid")


def build_option_parser(parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
    return parser


def make_client(manager: Any) -> placement_view.Fleet:
    from keystoneauth1 import adapter

    endpoint = adapter.Adapter(
        manager.session,
        service_type="placement",
        interface=manager.interface,
        region_name=manager.region_name,
    )
    return placement_view.Fleet(placement.AdapterClient(endpoint))


class _FleetCommand(Command):
    auth_required = True
    arguments = [
        argument(
            "--host",
            "The compute node's name in placement, with or without its domain.",
        )
    ]

    @property
    def client(self) -> placement_view.Fleet:
        client: placement_view.Fleet = self.app.client_manager.pcicare
        return client


class List(_FleetCommand, lister.Lister):
    """List every one-time-use device, with its host and state.

    It asks only placement, which lags for a host that is down and shows an erase
    once that has run for 2 seconds. A device that someone else has unreserved
    shows as clean until its host has reserved it again. A device is unprotected on
    a stock host, under observe_only and without a cleaner.
    """

    arguments = [state_filter(placement_view.STATES)]

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        states = parsed_args.state or placement_view.STATES
        rows = self.client.rows(parsed_args.host, states)
        return commands.table(COLUMNS, rows, parsed_args.formatter)


class Hold(_FleetCommand, commands.Action):
    """Keep a device reserved and unerased, even if its host is down."""

    arguments = [argument("device", "Provider UUID or name, or PCI address.")]

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        device = self.client.find(parsed_args.device, parsed_args.host)
        reason = "by 'openstack pcicare device hold'"
        request = LeftRequest(uuid.uuid4().hex, "an admin", reason, device.address)
        if warning := self.client.hold([device], request):
            self.warn(warning)
        self.result = [dataclasses.asdict(device) | {"on_hold": True}]
        self.say(
            f"{device.host} will start no erase of {device.address}. To end the hold, "
            f"run 'nova-pcicare device unhold {device.provider_uuid}'."
        )
