"""The compute hosts that a command on a controller was asked to reach."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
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
        self._conf, self._timeout, self._named = conf, timeout, bool(names)
        self._cells = cells.Cells(conf)
        computes = [s for s in self._cells.services if s.binary == cells.COMPUTE]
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
            if self._named or service.has_devices or not unheard:
                yield service.host, answer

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
        for row in self._cells.pci_rows(service):
            # The claim's note has the last server, and its drive's serial number.
            note = json.loads(row.extra_info or "{}").get("pcicare_claim", "[]")
            known = filter(None, (row.server_uuid, *json.loads(note)[:2]))
            if typed in (each.strip().casefold() for each in known):
                addresses.add(row.address)
        return [
            d for d in devices if d.address in addresses or d.provider_uuid == typed
        ]


def _called(name: str, computes: list[cells.Service]) -> cells.Service:
    def aliases(service: cells.Service) -> set[str]:
        full = {each.lower() for each in (service.host, *service.nodes)}
        return full | {each.partition(".")[0] for each in full}

    found = [service for service in computes if service.host == name]
    found = found or [
        service for service in computes if name.lower() in aliases(service)
    ]
    if len(found) != 1:
        raise errors.PciCareError(
            f"'{text.one_line(name)}' names {len(found)} compute hosts. Give a name "
            "from 'nova-pcicare host list'."
        )
    return found[0]
