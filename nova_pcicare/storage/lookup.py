"""Finds providers as an operator names them."""

from oslo_utils import uuidutils

from nova_pcicare import errors, text
from nova_pcicare.storage import choice, marks
from nova_pcicare.storage.placement import Placement, Provider


def provider(placement: Placement, wanted: str) -> Provider | None:
    found = placement.providers(name=wanted)
    if not found and uuidutils.is_uuid_like(wanted):
        found = placement.providers(uuid=wanted.lower())
    return found[0] if found else None


def pools(placement: Placement) -> list[Provider]:
    return _with_disk(placement, placement.providers(required=marks.SHARING))


def pools_shared_by(placement: Placement, host_uuid: str) -> list[Provider]:
    return _with_disk(placement, placement.sharing(placement.aggregates(host_uuid)))


def _with_disk(placement: Placement, sharing: list[Provider]) -> list[Provider]:
    return [found for found in sharing if placement.disk_inventory(found.uuid)]


def pool(placement: Placement, wanted: str | None) -> Provider:
    """With no name, the only pool."""
    known = pools(placement)
    matching = [
        found for found in known if wanted is None or choice.is_called(found, wanted)
    ] or [found for found in known if found.name.casefold() == str(wanted).casefold()]
    if len(matching) == 1:
        return matching[0]
    if not known:
        raise errors.PciCareError(
            "There is no pool. Make one with `nova-pcicare pool create`."
        )
    problem = f"No pool is called {text.one_line(wanted)}. " if wanted else ""
    raise errors.PciCareError(
        f"{problem}Name one of: {', '.join(sorted(map(str, known)))}."
    )


def host(placement: Placement, wanted: str) -> Provider:
    found = provider(placement, wanted)
    if found is None:
        # A node is usually named by its full host name, which few people type.
        matching = [
            each
            for each in placement.providers()
            if wanted.casefold()
            in (each.name.casefold(), each.name.casefold().partition(".")[0])
            and is_host(placement, each)
        ]
        found = matching[0] if len(matching) == 1 else None
    if found is None or not is_host(placement, found):
        raise errors.PciCareError(
            f"{text.one_line(wanted)} does not name one compute node. Give a name "
            "from `openstack hypervisor list`."
        )
    return found


def is_host(placement: Placement, found: Provider) -> bool:
    return "MEMORY_MB" in placement.inventories(found.uuid)
