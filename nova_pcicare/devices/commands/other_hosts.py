"""The compute hosts that a command on a controller was asked to reach."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
import copy
import functools
import json
from typing import Any

from nova_pcicare import errors, text
from nova_pcicare.boundary import cells, remote
from nova_pcicare.hardware import pci_address

#: A host that has planned a request is alive, and worth a longer wait.
_TIME_FOR_A_CHANGE = 15


class OtherHosts:
    def __init__(self, conf: Any, names: list[str], timeout: float) -> None:
        """No ``names`` means all."""
        self._conf, self._timeout, self.named = conf, timeout, bool(names)
        self.cells = cells.Cells(conf)
        computes = [s for s in self.cells.services if s.binary == cells.COMPUTE]
        chosen = [_called(name, computes) for name in names] or computes
        self.services = {service.host: service for service in chosen}
        self._remote = remote.Remote(conf)

    def ask(
        self, operation: str, arguments: Mapping[str, Mapping[str, Any]]
    ) -> Iterator[tuple[str, Any]]:
        asked = {self.services[host]: given for host, given in arguments.items()}
        timeout = self._timeout
        if any(given.get("planned") for given in arguments.values()):
            timeout = max(timeout, _TIME_FOR_A_CHANGE)
        for service, answer in self._remote.ask(operation, asked, timeout):
            unheard = isinstance(answer, errors.Unheard)
            # A host that never had a PCI device has nothing to answer for.
            if self.named or service.has_devices or not unheard:
                yield service.host, answer

    def everyone(self) -> OtherHosts:
        """Return all compute hosts, whichever the command was for."""
        hosts = copy.copy(self)
        computes = (s for s in self.cells.services if s.binary == cells.COMPUTE)
        hosts.services, hosts.named = {s.host: s for s in computes}, False
        return hosts

    def wanted_without_asking(self, host: str, serials: list[str]) -> dict[str, str]:
        """Answer for a silent host as its ``wanted`` would, as far as others know."""
        service = self.services[host]
        if service.cell in self.cells.unreadable:
            why = "it may be wanted, and neither that host nor its cell answers"
            return dict.fromkeys(serials, why)
        nodes = service.nodes or (host,)
        held, left = self.placement.holds(serials, nodes)
        wanted = dict.fromkeys(held, "placement shows a hold on it")
        for row in self.cells.pci_rows(service):
            server, serial = _last_claim(row)
            if serial in serials and row.address in left:
                wanted[serial] = "a hold on it was left in placement"
            if serial in serials and server == row.server_uuid:
                wanted[serial] = f"server {server} has it there"
        return wanted

    def serials_in_nova(self, hosts: Iterable[str]) -> list[str | None]:
        rows = (
            row for host in hosts for row in self.cells.pci_rows(self.services[host])
        )
        return [_last_claim(row)[1] for row in rows]

    @functools.cached_property
    def placement(self) -> Any:
        # Only a host that does not answer calls for keystoneauth's slow import.
        from nova_pcicare.boundary import connection
        from nova_pcicare.devices.commands import placement_view

        return placement_view.Fleet(connection.placement_client(self._conf))

    def devices_in_placement(self, host: str, name: str | None = None) -> list[Any]:
        """List a host's devices, or those of that name, without the host's help."""
        service = self.services[host]
        nodes = service.nodes or (host,)
        devices = [device for node in nodes for device in self.placement.devices(node)]
        if name is None:
            return devices
        typed, addresses = name.strip().casefold(), {pci_address.parse(name)}
        for row in self.cells.pci_rows(service):
            known = filter(None, (row.server_uuid, *_last_claim(row)))
            if typed in (each.strip().casefold() for each in known):
                addresses.add(row.address)
        return [
            d for d in devices if d.address in addresses or d.provider_uuid == typed
        ]


def _last_claim(row: cells.PciRow) -> tuple[Any, Any]:
    """Return the slot's last server, and its drive's serial number, by our note."""
    note = json.loads(row.extra_info or "{}").get("pcicare_claim", "[null, null]")
    server, serial, *_ = json.loads(note)
    return server, serial


def _called(name: str, computes: list[cells.Service]) -> cells.Service:
    def aliases(service: cells.Service) -> set[str]:
        full = {each.lower() for each in (service.host, *service.nodes)}
        return full | {each.partition(".")[0] for each in full}

    found = [service for service in computes if service.host == name]
    found = found or [
        service for service in computes if name.lower() in aliases(service)
    ]
    if len(found) != 1:
        typed, hosts = text.one_line(name), [each.host for each in found or computes]
        problem = (
            f"'{typed}' names several hosts: {text.one_line(', '.join(hosts))}. "
            if found
            else f"No compute host is called '{typed}'. {text.suggestion(name, hosts)}"
        )
        raise (errors.PciCareError if found else errors.UnknownHost)(
            f"{problem}Give a name from 'nova-pcicare host list'."
        )
    return found[0]
