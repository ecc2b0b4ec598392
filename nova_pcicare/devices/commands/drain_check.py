"""``nova-pcicare host drain-check``"""

from __future__ import annotations

import argparse
import collections
from collections.abc import Mapping, Sequence
import dataclasses
from typing import TYPE_CHECKING, Any

from cliff import lister

from nova_pcicare import commands, errors

if TYPE_CHECKING:
    from nova_pcicare.boundary.placement import Placement
    from nova_pcicare.devices.commands.other_hosts import OtherHosts

COLUMNS = ["server_uuid", "name", "drives", "data", "bytes_to_copy", "destination"]
COLUMNS += ["detail"]
#: An exit status.
CANNOT_BE_DRAINED = 3
_NOT_NVME = "Only NVMe drives can be copied. Its owner can set pcicare:data=discard."
_COUNTED = ("VCPU", "PCPU", "MEMORY_MB")


class DrainCheck(commands.Command, lister.Lister):
    """Say what a cold migration would do with each server that has drives on a host.

    The column data is copied, discarded or refused. Each destination has the drives,
    CPUs and memory for its server and for those above it. The scheduler's filters may
    still rule it out. Exits with 3 if a server has no destination. Changes nothing.
    """

    arguments = [
        commands.argument("host", "A compute host."),
        commands.REPLY_TIMEOUT,
    ]
    status = 0

    def run(self, parsed_args: argparse.Namespace) -> Any:
        return super().run(parsed_args) or self.status

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        # Here, since cliff imports every command for each one that is run.
        from nova_pcicare.boundary import connection, placement
        from nova_pcicare.devices.commands.other_hosts import OtherHosts

        conf, names = self.app.conf, [parsed_args.host.strip()]
        source = OtherHosts(conf, names, parsed_args.reply_timeout)
        (host,) = source.services
        ((_, servers),) = source.ask("residents", {host: {}})
        if isinstance(servers, errors.NotHere):
            servers = []
        if isinstance(servers, errors.PciCareError):
            raise errors.PciCareError(f"{host}: {servers}")
        rows = []
        if servers:
            client = placement.Placement(connection.placement_client(conf))
            rooms = self._rooms(source.everyone(), host, client)
            # Those that can go to the fewest hosts choose first.
            servers.sort(key=lambda one: -sum(d["kept"] for d in one["drives"]))
            rows = [_plan(server, rooms, client) for server in servers]
        if not all(row["destination"] for row in rows):
            self.status = CANNOT_BE_DRAINED
        return commands.table(COLUMNS, rows, parsed_args.formatter)

    def _rooms(self, hosts: OtherHosts, source: str, client: Placement) -> list[_Room]:
        """Ask the other enabled hosts of its cell what they have free."""
        enabled = client.providers(required="!COMPUTE_STATUS_DISABLED")
        providers = {provider.name: provider.uuid for provider in enabled}
        nodes = {
            service.host: providers[node]
            for service in hosts.services.values()
            if service.cell == hosts.services[source].cell and service.host != source
            for node in service.nodes
            if node in providers
        }
        rooms = []
        for host, spares in hosts.ask("spares", {host: {} for host in nodes}):
            if not isinstance(spares, errors.PciCareError):
                rooms.append(_Room(host, nodes[host], client, spares))
            elif not isinstance(spares, errors.NotHere):
                self.warn(f"Not counted: {host}: {spares}")
        return sorted(rooms, key=lambda room: room.host)


@dataclasses.dataclass
class _Room:
    """What a host has free, less what the plan has given out."""

    host: str
    provider_uuid: str
    placement: Placement
    spares: list[Any]
    _free: dict[str, float] | None = None

    def take(self, drives: Sequence[Any], resources: Mapping[str, int]) -> str | None:
        """Return why it cannot, if so."""
        from nova_pcicare.devices.copies import pairing

        # A drive that is not copied needs only a device of its class.
        wanted = [
            pairing.Candidate.parse(drive)
            if drive["kept"]
            else pairing.Candidate(drive["resource_class"], None)
            for drive in drives
        ]
        try:
            taken = pairing.pair(wanted, [*map(pairing.Candidate.parse, self.spares)])
        except pairing.NoMatch as error:
            return str(error)
        free = self._read_free()
        for name, amount in resources.items():
            if amount > free.get(name, 0):
                return f"It has too little {name}."
        self.spares = [one for at, one in enumerate(self.spares) if at not in taken]
        self._free = {name: free[name] - resources.get(name, 0) for name in free}
        return None

    def _read_free(self) -> dict[str, float]:
        if self._free is None:
            used = self.placement.part(self.provider_uuid, "usages")
            stock = self.placement.part(self.provider_uuid, "inventories")
            self._free = {
                name: (one["total"] - one["reserved"]) * one["allocation_ratio"]
                - used.get(name, 0)
                for name, one in stock.items()
            }
        return self._free


def _plan(server: Any, rooms: Sequence[_Room], client: Placement) -> dict[str, Any]:
    from nova_pcicare.cleaners.nvme.shapes import Shape

    drives = server["drives"]
    kept = [drive for drive in drives if drive["kept"]]
    row: dict[str, Any] = dict.fromkeys(COLUMNS) | server
    row["drives"] = [drive["name"] for drive in drives]
    if not all(drive["shape"] for drive in kept):
        return row | {"data": "refused", "detail": _NOT_NVME}
    sizes = [Shape.parse(drive["shape"]).media_bytes for drive in kept]
    row["data"] = "copied" if kept else "discarded"
    row["bytes_to_copy"] = sum(sizes) if all(sizes) else None
    resources, hosts_by_reason = (
        _resources(server, client),
        collections.defaultdict(list),
    )
    for room in rooms:
        if (why := room.take(drives, resources)) is None:
            return row | {"destination": room.host}
        hosts_by_reason[why].append(room.host)
    reasons = (
        f"{hosts[0]}{f' and {len(hosts) - 1} more' * (len(hosts) > 1)}: {why}"
        for why, hosts in hosts_by_reason.items()
    )
    nobody = "No other enabled host of its cell has such devices."
    return row | {"detail": " ".join(reasons) or nobody}


def _resources(server: Any, client: Placement) -> dict[str, int]:
    held = client.send("get", f"/allocations/{server['server_uuid']}")["allocations"]
    return {
        name: amount
        for allocation in held.values()
        for name, amount in allocation["resources"].items()
        if name in _COUNTED
    }
