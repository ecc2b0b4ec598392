"""What the lab's tests of disk pools share."""

import json

from testbed.lab import api
from testbed.lab.nodes import node
from testbed.lab.processes import wait_for
from tests.lab import base

#: By default a host looks at its pool every five minutes.
OFTEN = {
    "DEFAULT": {"update_resources_interval": 15, "periodic_fuzzy_delay": 0},
    "compute": {"resource_provider_association_refresh": 1},
}


def disk_gb(provider, part):
    found = api.placement("GET", f"/resource_providers/{provider}/{part}")
    return found[part].get("DISK_GB")


class PoolTestCase(base.LabTestCase):
    pool = None

    def need_node(self, extra=(), **how):
        settings = dict(extra)
        for section, options in OFTEN.items():
            settings[section] = {**options, **settings.get(section, {})}
        super().need_node(settings, **how)

    @property
    def host(self):
        found = api.placement("GET", f"/resource_providers?name={node.host}")
        return found["resource_providers"][0]["uuid"]

    def flavor(self, size):
        name = f"disk-{size}"
        flavor = {"id": name, "name": name, "disk": size, "ram": 64, "vcpus": 1}
        api.compute("POST", "/flavors", {"flavor": flavor})
        self.addCleanup(api.compute, "DELETE", f"/flavors/{name}")
        return name

    def pool_command(self, *arguments):
        return json.loads(node.pcicare("pool", *arguments, "-f", "json"))

    def join(self, *arguments):
        made = self.pool_command("create", "lab", "--host", node.host, *arguments)
        self.pool = made["uuid"]
        self.addCleanup(self.leave)
        self.wait_for_host(
            "the host to join", lambda: not disk_gb(self.host, "inventories")
        )

    def leave(self):
        if self.pool:
            self.pool_command("remove-host", "lab", node.host)
            self.wait_for_host(
                "the host to leave",
                lambda: disk_gb(self.host, "inventories") and not self.allocated(),
            )
            node.pcicare("pool", "delete", "lab")
            self.pool = None

    def size(self):
        return disk_gb(self.pool, "inventories")["total"]

    def allocated(self):
        return disk_gb(self.pool, "usages")

    def wait_for_host(self, what, condition):
        wait_for(what, condition, pause=1)
