"""What a pool's commands ask of nova's services, where they can reach them."""

from __future__ import annotations

from collections.abc import Collection, Sequence
import dataclasses
import functools
from typing import Any

from nova_pcicare import errors, text
from nova_pcicare.boundary import cells, remote
from nova_pcicare.boundary.placement import Provider
from nova_pcicare.pools.backing import Backing, NoMember, Space, StorageError

#: A member may have to ask Ceph several things.
_MEMBER_SECONDS = 60
_CONTROLLER_SECONDS = 10
_MOST_MEMBERS_ASKED = 3
_OTHERWISE = "Run this on a compute host of the pool, or give --size."


class Cloud:
    """It needs a controller's configuration."""

    def __init__(self, conf: Any) -> None:
        self._services = cells.Cells(conf).services
        self._remote = remote.Remote(conf)

    def lacking_hooks(self) -> list[str]:
        """Name the schedulers and conductors that answer, and have no pool hooks."""
        asked: dict[cells.Service, Any] = {
            service: {}
            for service in self._services
            if service.binary in ("nova-conductor", "nova-scheduler")
            and not service.down
        }
        return sorted(
            f"{service.binary} on {text.one_line(service.host)}"
            for service, said in self._remote.ask("status", asked, _CONTROLLER_SECONDS)
            if isinstance(said, errors.Unsupported)
            or (isinstance(said, dict) and "pools" not in said["parts"])
        )

    def storage_of(self, members: Sequence[Provider]) -> Backing:
        names = [member.name for member in members]
        services = [
            service
            for name in names
            for service in self._services
            if name in service.nodes and not service.down
        ]
        return _MembersStorage(self._remote, services[:_MOST_MEMBERS_ASKED])


@dataclasses.dataclass
class _MembersStorage(Backing):
    """The storage of the first of these services that answers."""

    _remote: remote.Remote
    _candidates: Sequence[cells.Service]

    def __str__(self) -> str:
        return f"the storage of {text.one_line(self._member.host)}"

    def identity(self, create: bool = False) -> str | None:
        identity: str | None = self._ask("storage_identity", create=create)
        return identity

    def space(self) -> Space:
        said = self._ask("storage_space")
        return Space(said["total_gb"], said["used_gb"], said["doubt"])

    def rivals(self, identities: Collection[str]) -> set[str]:
        return set(self._ask("storage_rivals", identities=sorted(identities)))

    @functools.cached_property
    def _member(self) -> cells.Service:
        why = "None of them is up."
        for service in self._candidates:
            said = self._answer(service, "storage_identity", {"create": False})
            if not isinstance(said, errors.Unheard):
                return service
            why = f"{text.one_line(service.host)}: {said}"
        raise NoMember(f"No host of the pool can measure it. {why} {_OTHERWISE}")

    def _ask(self, operation: str, **arguments: Any) -> Any:
        said = self._answer(self._member, operation, arguments)
        if isinstance(said, errors.PciCareError):
            raise StorageError(f"{text.one_line(self._member.host)}: {said}")
        return said

    def _answer(self, service: cells.Service, operation: str, arguments: Any) -> Any:
        ((_, said),) = self._remote.ask(
            operation, {service: arguments}, _MEMBER_SECONDS
        )
        return said
