"""One-time-use devices across the fleet, as placement alone shows them."""

from __future__ import annotations

from collections.abc import Collection
from concurrent import futures
import dataclasses
from typing import Any

from nova_pcicare import errors, text
from nova_pcicare.boundary import placement
from nova_pcicare.devices import traits
from nova_pcicare.devices.rules import states
from nova_pcicare.devices.rules.states import State
from nova_pcicare.hardware import pci_address

STATES = [state for state in states.SHOWN if state != State.UNMANAGED.value]
STATES += [states.UNPROTECTED]
_BY_TRAIT = {
    traits.CLEANING: State.CLEANING.value,
    traits.GIVEN_BACK: states.GIVEN_BACK,
    traits.RETIRED: states.RETIRED,
    traits.QUARANTINED: State.QUARANTINED.value,
}
_PARALLEL_REQUESTS = 8

#: A provider's ``used`` and ``capacity``, for each resource class.
_Stock = list[dict[str, int]]


@dataclasses.dataclass(frozen=True)
class Device:
    host: str
    address: str
    provider_uuid: str


class Fleet:
    def __init__(self, client: placement.AdapterClient) -> None:
        self._placement = placement.Placement(client)

    def devices(self, host: str | None = None) -> list[Device]:
        found = []
        for provider in {p for t in traits.OF_ONE_TIME_USE for p in self._providers(t)}:
            node, _, address = provider.name.rpartition("_")
            if host is None or _is_called(node, host):
                found.append(Device(node, address.lower(), provider.uuid))
        return sorted(found, key=dataclasses.astuple)

    def rows(self, host: str | None, wanted: Collection[str]) -> list[dict[str, Any]]:
        devices = self.devices(host)
        having = self._having
        unknown = {device.provider_uuid for device in devices}
        on_hold = having(traits.HELD) | having(traits.HOLD_REQUESTED)
        # The first release marked only its holds and quarantines.
        managed = having(traits.MANAGED) | having(traits.HELD)
        state_of = dict.fromkeys(unknown - managed, states.UNPROTECTED)
        for trait, state in _BY_TRAIT.items():
            state_of |= dict.fromkeys(having(trait), state)
        unknown -= state_of.keys()
        if not {"clean", "in-use", "dirty"} & set(wanted):
            unknown &= on_hold if "held" in wanted else set()
        for uuid, found in self._states(unknown).items():
            held = uuid in on_hold and found is not State.IN_USE
            state_of[uuid] = (State.HELD if held else found).value
        return [
            dataclasses.asdict(device)
            | {
                "state": state_of[device.provider_uuid],
                "on_hold": device.provider_uuid in on_hold,
            }
            for device in devices
            if state_of.get(device.provider_uuid) in wanted
        ]

    def find(self, name: str, host: str | None) -> Device:
        address, typed = pci_address.parse(name), name.strip().lower()
        matches = [
            device
            for device in self.devices(host)
            if address == device.address
            or typed
            in (device.provider_uuid, f"{device.host}_{device.address}".lower())
        ]
        if len(matches) != 1:
            raise errors.PciCareError(
                f"'{text.one_line(name)}' names {len(matches)} one-time-use devices. "
                "Give a provider UUID, or a PCI address with --host, from "
                "'openstack pcicare device list'."
            )
        return matches[0]

    def hold(self, device: Device) -> str:
        """Ask the host for a hold, and keep the scheduler away until it has heard.

        Return a warning, if there is one.
        """
        uuid = device.provider_uuid
        self._add_trait([device], traits.HOLD_REQUESTED)
        self._placement.change(
            uuid, "inventories", lambda found: placement.reserving(found, True)
        )
        if traits.MANAGED in self._placement.part(uuid, "traits"):
            return ""
        return (
            "It shows as unprotected: stock nova and observe_only ignore a hold, and "
            "only the first release of nova-pcicare heeds it."
        )

    def pause(self, devices: list[Device]) -> bool:
        """Ask one host for a pause. If it would not read that, hold all of these."""
        found = (self._placement.part(d.provider_uuid, "traits") for d in devices)
        pausable = [d for d, has in zip(devices, found) if traits.PAUSABLE in has]
        if pausable:
            self._add_trait(pausable, traits.PAUSE_REQUESTED)
        else:
            # Not reserved as well: the host may be stock, and never unreserve them.
            self._add_trait(devices, traits.HOLD_REQUESTED)
        return bool(pausable)

    def _add_trait(self, devices: list[Device], trait: str) -> None:
        self._placement.send("put", f"/traits/{trait}", None)
        for device in devices:
            self._placement.change(
                device.provider_uuid, "traits", lambda found: sorted({*found, trait})
            )

    def _states(self, uuids: set[str]) -> dict[str, State]:
        stocks = self._summaries() if len(uuids) > _PARALLEL_REQUESTS else {}
        rest = sorted(uuids - set(stocks))
        with futures.ThreadPoolExecutor(_PARALLEL_REQUESTS) as pool:
            stocks.update(zip(rest, pool.map(self._stock, rest)))
        return {uuid: _state(stocks[uuid]) for uuid in uuids}

    def _summaries(self) -> dict[str, _Stock]:
        """In one request, every provider of each host that has any memory to spare."""
        found = self._placement.send(
            "get", "/allocation_candidates?resources=MEMORY_MB:1"
        )
        return {
            uuid: list(summary["resources"].values())
            for uuid, summary in found["provider_summaries"].items()
        }

    def _stock(self, uuid: str) -> _Stock:
        def read(part: str) -> dict[str, Any]:
            try:
                return dict(self._placement.part(uuid, part))
            except placement.NotFound:
                return {}

        if used := sum(read("usages").values()):
            return [{"used": used, "capacity": 0}]
        return [
            {"used": 0, "capacity": inventory["total"] - inventory["reserved"]}
            for inventory in read("inventories").values()
        ]

    def _having(self, trait: str) -> set[str]:
        return {provider.uuid for provider in self._providers(trait)}

    def _providers(self, trait: str) -> list[placement.Provider]:
        try:
            return self._placement.providers(required=trait)
        except placement.PlacementError as error:
            # A custom trait does not exist until some host has needed it, and an
            # old placement lacks the standard one.
            if error.status == 400:
                return []
            raise


def _state(stock: _Stock) -> State:
    if any(each["used"] for each in stock):
        return State.IN_USE
    return State.CLEAN if any(each["capacity"] for each in stock) else State.DIRTY


def _is_called(node: str, typed: str) -> bool:
    return typed.strip().lower() in (node.lower(), node.lower().split(".")[0])
