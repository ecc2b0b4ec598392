"""One-time-use devices across the fleet, as placement alone shows them."""

from __future__ import annotations

from collections.abc import Collection
from concurrent import futures
import dataclasses
from typing import Any

from nova_pcicare import errors, text
from nova_pcicare.boundary import placement
from nova_pcicare.devices import traits
from nova_pcicare.devices.rules.states import State
from nova_pcicare.hardware import pci_address

#: Placement cannot tell cleaning from dirty, or an unmanaged device from others.
STATES = (State.CLEAN, State.IN_USE, State.DIRTY, State.HELD, State.QUARANTINED)
_PARALLEL_REQUESTS = 8

#: A provider's ``used`` and ``capacity``, for each resource class.
_Stock = list[dict[str, int]]


@dataclasses.dataclass(frozen=True)
class Device:
    host: str
    address: str
    provider_uuid: str


class Fleet:
    def __init__(self, adapter: Any) -> None:
        """``adapter`` is keystoneauth's, for placement."""
        self._placement = placement.Placement(placement.AdapterClient(adapter))

    def devices(self, host: str | None = None) -> list[Device]:
        found = []
        for provider in {p for t in traits.OF_ONE_TIME_USE for p in self._providers(t)}:
            node, _, address = provider.name.rpartition("_")
            if host is None or _is_called(node, host):
                found.append(Device(node, address.lower(), provider.uuid))
        return sorted(found, key=dataclasses.astuple)

    def rows(self, host: str | None, states: Collection[State]) -> list[dict[str, Any]]:
        devices = self.devices(host)
        quarantined = self._uuids(traits.QUARANTINED)
        on_hold = self._uuids(traits.HELD) | self._uuids(traits.HOLD_REQUESTED)
        unknown = {device.provider_uuid for device in devices} - quarantined
        if not {State.CLEAN, State.IN_USE, State.DIRTY} & set(states):
            unknown &= on_hold if State.HELD in states else set()
        state_of = dict.fromkeys(quarantined, State.QUARANTINED)
        for uuid, state in self._states(unknown).items():
            held = uuid in on_hold and state is not State.IN_USE
            state_of[uuid] = State.HELD if held else state
        return [
            dataclasses.asdict(device)
            | {
                "state": state_of[device.provider_uuid].value,
                "on_hold": device.provider_uuid in on_hold,
            }
            for device in devices
            if state_of.get(device.provider_uuid) in states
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

    def hold(self, device: Device) -> None:
        """Ask the host for a hold, and keep the scheduler away until it has heard."""
        uuid, trait = device.provider_uuid, traits.HOLD_REQUESTED
        self._placement.send("put", f"/traits/{trait}", None)
        self._placement.change(uuid, "traits", lambda found: sorted({*found, trait}))
        self._placement.change(
            uuid, "inventories", lambda found: placement.reserving(found, True)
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

    def _uuids(self, trait: str) -> set[str]:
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
