"""One-time-use devices across the fleet, as placement alone shows them."""

from __future__ import annotations

from collections.abc import Collection
from concurrent import futures
import dataclasses
import functools
from typing import Any

from nova_pcicare import errors, text
from nova_pcicare.boundary import placement
from nova_pcicare.devices import traits
from nova_pcicare.devices.left_requests import LeftRequest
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
        devices = self._on_known_host(host)
        having = self._having
        unknown = {device.provider_uuid for device in devices}
        on_hold = having(traits.HELD) | having(traits.HOLD_REQUESTED)
        managed = having(traits.MANAGED)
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
            for device in self._on_known_host(host)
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

    def hold(self, devices: list[Device], request: LeftRequest) -> str:
        """Ask one host for a hold, and keep the scheduler away until it has heard.

        Return a warning, if there is one.
        """
        self._leave(request, devices, traits.HOLD_REQUESTED)
        for device in devices:
            self._placement.change(
                device.provider_uuid,
                "inventories",
                lambda found: placement.reserving(found, True),
            )
        if self._with_trait(devices, traits.MANAGED) == devices:
            return ""
        return (
            "It shows as unprotected, so this hold protects nothing until the plugin "
            "is enforcing there: stock nova and observe_only ignore it."
        )

    def pause(self, devices: list[Device], request: LeftRequest) -> bool:
        """Ask one host for a pause. Return whether it is one that would read that."""
        if pausable := self._with_trait(devices, traits.PAUSABLE):
            self._leave(request, pausable, traits.PAUSE_REQUESTED)
        return bool(pausable)

    def holds(
        self, serials: Collection[str], nodes: Collection[str]
    ) -> tuple[set[str], set[str]]:
        """Return the drives that these nodes last showed as held on request, and the
        addresses for which they have yet to read a hold."""
        shown: set[str] = set()
        unread: set[str] = set()
        marks = {traits.held_drive(serial): serial for serial in serials}
        for provider in self._on_hold:
            host, _, address = provider.name.rpartition("_")
            if any(_is_called(host, node) for node in nodes):
                has = set(self._placement.part(provider.uuid, "traits"))
                shown |= {marks[trait] for trait in has & marks.keys()}
                if traits.HOLD_REQUESTED in has:
                    unread.add(address.lower())
        return shown, unread

    @functools.cached_property
    def _on_hold(self) -> set[placement.Provider]:
        return {*self._providers(traits.HELD), *self._providers(traits.HOLD_REQUESTED)}

    def _on_known_host(self, host: str | None) -> list[Device]:
        devices = self.devices(host)
        if host is None or devices:
            return devices
        if any(_is_called(each.name, host) for each in self._placement.providers()):
            return []
        near = text.suggestion(host, {device.host for device in self.devices()})
        raise errors.PciCareError(
            f"No compute node is called '{text.one_line(host)}'. {near}Give a name "
            "from 'openstack hypervisor list'."
        )

    def _with_trait(self, devices: list[Device], trait: str) -> list[Device]:
        read = self._placement.part
        return [d for d in devices if trait in read(d.provider_uuid, "traits")]

    def _leave(self, request: LeftRequest, devices: list[Device], sign: str) -> None:
        """The sign on each device has a running host look for the request."""
        uuids = [device.provider_uuid for device in devices]
        found = self._placement.send("get", f"/resource_providers/{uuids[0]}")
        self._add_traits([found["root_provider_uuid"]], request.as_traits())
        self._add_traits(uuids, [sign])

    def _add_traits(self, providers: list[str], names: list[str]) -> None:
        for name in names:
            self._placement.send("put", f"/traits/{name}", None)
        for uuid in providers:
            self._placement.change(uuid, "traits", lambda has: sorted({*has, *names}))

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
