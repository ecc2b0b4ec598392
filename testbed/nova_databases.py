"""Databases with nova's schema and made-up servers, for the hv-type commands."""

import functools
import json
import uuid

from nova import objects
from nova.db.api import models as api_models
from nova.db.main import models
from oslo_db.sqlalchemy import engines
import sqlalchemy as sa

objects.register_all()

INSTANCES = models.Instance.__table__
METADATA = models.InstanceSystemMetadata.__table__
SPECS = api_models.RequestSpec.__table__
CELL_MAPPINGS = api_models.CellMapping.__table__
HOST_MAPPINGS = api_models.HostMapping.__table__
PCI_DEVICES = models.PciDevice.__table__
NODES = models.ComputeNode.__table__
SERVICES = models.Service.__table__
# What nova stores for any image.
USUAL_PROPERTIES = {"hw_disk_bus": "virtio", "hw_machine_type": "q35", "os_distro": "x"}
USUAL_KEYS = (
    "min_ram",
    "min_disk",
    "disk_format",
    "container_format",
    "base_image_ref",
)


@functools.cache
def _spec_json(properties):
    flavor = objects.Flavor(
        id=1, flavorid="1", name="small", vcpus=1, memory_mb=512, root_gb=1, swap=0
    )
    image = objects.ImageMeta.from_dict({"properties": dict(properties)})
    spec = objects.RequestSpec(image=image, flavor=flavor, scheduler_hints={"a": ["ü"]})
    return json.dumps(spec.obj_to_primitive())


class NovaDatabases:
    def __init__(self, url_for, cells=("cell1", "cell2")):
        """url_for turns a name into the URL of an empty database."""
        self.api_url = url_for("api")
        self.api = engines.create_engine(self.api_url)
        api_models.BASE.metadata.create_all(
            self.api, [SPECS, CELL_MAPPINGS, HOST_MAPPINGS]
        )
        self.cells, self.mappings = {}, []
        for name in cells:
            url = url_for(name)
            self.cells[name] = engines.create_engine(url)
            tables = [INSTANCES, METADATA, NODES, SERVICES, PCI_DEVICES]
            models.BASE.metadata.create_all(self.cells[name], tables)
            self.map_cell(name, url)

    def map_cell(self, name, url, first=False, **columns):
        row = {
            "id": -1 if first else len(self.mappings) + 1,
            "uuid": str(uuid.uuid4()),
            "name": name,
            "database_connection": url,
            "transport_url": "none:///",
            **columns,
        }
        self.execute(self.api, CELL_MAPPINGS.insert().values(row))
        self.mappings.append(row["uuid"])

    def nova_conf(self):
        return f"[api_database]\nconnection = {self.api_url}\n"

    def close(self):
        for engine in (self.api, *self.cells.values()):
            engine.dispose()

    def execute(self, engine, statement, rows=None):
        with engine.begin() as connection:
            result = connection.execute(statement, rows or {})
            return result.all() if result.returns_rows else None

    def add_host(self, name, hv_type, disabled=False):
        sizes = "vcpus memory_mb local_gb vcpus_used memory_mb_used local_gb_used"
        node = NODES.insert().values(
            host=name,
            hypervisor_type="QEMU",
            hypervisor_version=8002000,
            cpu_info="{}",
            supported_instances=json.dumps([["x86_64", hv_type, "hvm"]]),
            **dict.fromkeys(sizes.split(), 1),
        )
        service = SERVICES.insert().values(
            host=name, topic="compute", disabled=disabled
        )
        self.execute(self.cells["cell1"], node)
        self.execute(self.cells["cell1"], service)

    def add_servers(self, count, cell="cell1", **properties):
        properties = {**USUAL_PROPERTIES, **properties}
        metadata = {**dict.fromkeys(USUAL_KEYS, "1"), **properties}
        spec = _spec_json(tuple(properties.items()))
        ids = [str(uuid.uuid4()) for _ in range(count)]
        server = {"project_id": "tenant", "image_ref": "image", "vm_state": "active"}
        self.execute(
            self.cells[cell], INSTANCES.insert(), [{"uuid": i, **server} for i in ids]
        )
        self.execute(
            self.cells[cell],
            METADATA.insert(),
            [
                {"instance_uuid": i, "key": f"image_{key}", "value": value}
                for i in ids
                for key, value in metadata.items()
            ],
        )
        self.execute(
            self.api, SPECS.insert(), [{"instance_uuid": i, "spec": spec} for i in ids]
        )
        return ids

    def update_server(self, server, **columns):
        update = INSTANCES.update().where(INSTANCES.c.uuid == server).values(columns)
        self.execute(self.cells["cell1"], update)

    def set_metadata(self, server, key, value):
        row = (METADATA.c.instance_uuid == server) & (METADATA.c.key == key)
        self.execute(
            self.cells["cell1"], METADATA.update().where(row).values(value=value)
        )

    def set_spec(self, server, text):
        update = SPECS.update().where(SPECS.c.instance_uuid == server)
        self.execute(self.api, update.values(spec=text))

    def spec(self, server):
        query = sa.select(SPECS.c.spec).where(SPECS.c.instance_uuid == server)
        return self.execute(self.api, query)[0].spec

    def metadata(self, server):
        query = sa.select(METADATA).where(METADATA.c.instance_uuid == server)
        return {
            row.key: row.value
            for cell in self.cells.values()
            for row in self.execute(cell, query)
        }

    def types(self, server):
        """Under the older name, under the newer one, and as nova reads the spec."""
        spec = objects.RequestSpec.obj_from_primitive(json.loads(self.spec(server)))
        spec.image.properties.obj_get_changes()
        metadata = self.metadata(server)
        return (
            metadata.get("image_hypervisor_type"),
            metadata.get("image_img_hv_type"),
            spec.image.properties.get("img_hv_type"),
        )
