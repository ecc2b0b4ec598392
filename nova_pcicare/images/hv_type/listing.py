"""`hv-type list`: one row for each server and image that carries a hypervisor type."""

from collections.abc import Iterator, Mapping

from nova_pcicare.images.hv_type import glance_images, hosts, properties
from nova_pcicare.images.hv_type.deployment import Deployment
from nova_pcicare.images.hv_type.report import shown

COLUMNS = (
    "kind",
    "id",
    "project",
    "cell",
    "property",
    "request_spec",
    "stock_hosts",
    "compat_hosts",
)


def rows(
    cloud: Deployment, batch_size: int, with_images: bool
) -> Iterator[tuple[object, ...]]:
    fleet = hosts.Hosts()
    for uuid in cloud.cell_uuids():
        with cloud.guard(uuid):
            fleet.add(cloud.cell(uuid))
    for cell, batch in cloud.servers(batch_size):
        for server in batch:
            yield (
                "server",
                server.uuid,
                shown(server.project),
                shown(cell.name),
                _winner(server.values, properties.METADATA_KEYS),
                shown(server.values.get(properties.REQUEST_SPEC)),
                # The scheduler sees the spec, never the system metadata.
                *fleet.accepting(server.spec.properties if server.spec else {}),
            )
    for page in cloud.images(batch_size) if with_images else ():
        for image in page:
            values, owner = glance_images.values_of(image), shown(image.get("owner"))
            hv_type = _winner(values, properties.IMAGE_PROPERTIES)
            yield (
                "image",
                image["id"],
                owner,
                "",
                hv_type,
                "",
                *fleet.accepting(image),
            )


def _winner(values: Mapping[str, str], names: tuple[str, ...]) -> str:
    return shown(next((values[n] for n in reversed(names) if n in values), ""))
