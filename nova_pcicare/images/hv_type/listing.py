"""`hv-type list`: one row for each server and image that carries a hypervisor type."""

from collections.abc import Iterator, Mapping

from nova_pcicare.images.hv_type import glance_images, hosts, properties
from nova_pcicare.images.hv_type.deployment import GLANCE, Deployment
from nova_pcicare.images.hv_type.report import Report, shown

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
    cloud: Deployment, report: Report, batch_size: int, with_images: bool
) -> Iterator[tuple[object, ...]]:
    fleet = hosts.Hosts()
    for uuid in cloud.cell_uuids():
        with cloud.guard(uuid):
            fleet.add(cloud.cell(uuid))
    for uuid in cloud.cell_uuids():
        with cloud.guard(uuid):
            cell = cloud.cell(uuid)
            for batch in cell.scan(batch_size, report):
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
    if with_images:
        with cloud.guard(GLANCE):
            for page in cloud.glance.scan(batch_size, report):
                for image in page:
                    hv_type = _winner(
                        glance_images.values_of(image), properties.IMAGE_PROPERTIES
                    )
                    owner = shown(image.get("owner"))
                    counts = fleet.accepting(image)
                    yield ("image", image["id"], owner, "", hv_type, "", *counts)


def _winner(values: Mapping[str, str], names: tuple[str, ...]) -> str:
    return shown(next((values[n] for n in reversed(names) if n in values), ""))
