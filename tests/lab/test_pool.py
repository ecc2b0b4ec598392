"""A host joins and leaves a pool of 78 GB, by the standard client and our commands."""

import json

from tests.lab import base
from tools.labkit import api, node
from tools.labkit.processes import wait_for


def disk_gb(provider, part):
    return api.placement("GET", f"/resource_providers/{provider}/{part}")[part].get(
        "DISK_GB"
    )


class Pool(base.LabTestCase):
    def test_the_pool_is_sold_once(self):
        self.need_node()
        found = api.placement("GET", f"/resource_providers?name={node.HOST}")
        host = found["resource_providers"][0]["uuid"]
        first = self.create_server("plain")
        for size in (77, 78):
            flavor = {"id": f"disk-{size}", "name": f"disk-{size}", "disk": size}
            api.compute(
                "POST", "/flavors", {"flavor": flavor | {"ram": 64, "vcpus": 1}}
            )
            self.addCleanup(api.compute, "DELETE", f"/flavors/disk-{size}")

        made = node.pcicare(
            *f"pool create nfs --host {node.HOST} --size 78 -fjson".split()
        )
        pool = json.loads(made)["uuid"]
        self.hang_up_and_wait(
            "the host to join", lambda: not disk_gb(host, "inventories")
        )
        self.assertEqual(1, disk_gb(pool, "usages"))

        self.wait_for_server(self.start_server("disk-78"), "ERROR")
        # More than the node's own disk holds, and on a named host.
        large = self.create_server("disk-77", host=node.HOST)
        usage = self.openstack(f"resource provider usage show {pool} -f value")
        self.assertEqual(["DISK_GB", "78"], usage.split())
        self.delete_server(large)

        api.placement(
            "PUT", f"/resource_providers/{pool}/aggregates", self.no_aggregates(pool)
        )
        self.hang_up_and_wait("the host to leave", lambda: disk_gb(host, "usages") == 1)
        self.delete_server(first)
        api.placement("DELETE", f"/resource_providers/{pool}")

    def no_aggregates(self, provider):
        body = api.placement("GET", f"/resource_providers/{provider}/aggregates")
        return body | {"aggregates": []}

    def hang_up_and_wait(self, what, condition):
        node.guest.run(f"kill -s HUP $(cat {node.PID_FILE})")
        wait_for(what, condition, pause=1)
