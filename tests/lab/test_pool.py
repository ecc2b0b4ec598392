"""A host joins and leaves a pool of 78 GB, by the standard client and our commands."""

from testbed.lab.nodes import node
from tests.lab import pools


class Pool(pools.PoolTestCase):
    def test_the_pool_is_sold_once(self):
        self.need_node()
        first = self.create_server("plain")
        self.join("--size", "78")
        self.assertEqual(1, self.allocated())

        self.wait_for_server(self.start_server(self.flavor(78)), "ERROR")
        # More than the node's own disk holds, and on a named host.
        large = self.create_server(self.flavor(77), host=node.host)
        usage = self.openstack(f"resource provider usage show {self.pool} -f value")
        self.assertEqual(["DISK_GB", "78"], usage.split())
        self.delete_server(large)

        self.leave()
        self.assertEqual(1, pools.disk_gb(self.host, "usages"))
        self.delete_server(first)
