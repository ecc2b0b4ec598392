"""A pool on a real NFS mount, and on a real Ceph with an erasure-coded data pool."""

from testbed.lab import api, ceph, control_plane, nfs
from testbed.lab.nodes import node
from testbed.lab.processes import wait_for
from tests.lab import pools


class RealStorage(pools.PoolTestCase):
    # While the node has its IOMMU: a reboot would lose Ceph's configuration.
    stage = 60

    def setUp(self):
        super().setUp()
        if not node.guest.qemu.pid:
            self.need_node()
        # So that the node sees packages that were installed after it booted.
        node.guest.run("test -x /usr/bin/rbd || echo 2 > /proc/sys/vm/drop_caches")

    def test_nfs_grows_shrinks_and_is_lost(self):
        nfs.start(100)
        self.addCleanup(nfs.stop)
        self.need_node({"DEFAULT": {"instances_path": nfs.MOUNT}})
        self.join()
        self.assertAlmostEqual(100, self.size(), delta=1)
        for size in 60, 600:
            nfs.resize(size)
            self.wait_for_host(
                f"a pool of {size} GB", lambda size=size: abs(self.size() - size) <= 1
            )

        large = self.flavor(500)
        nfs.unmount()
        self.wait_for_server(self.start_server(large), "ERROR")
        self.assertEqual("", node.guest.run(["ls", "-A", nfs.MOUNT]).stdout)
        self.wait_for_host("the host to report its mount", self.unmounted)
        self.assertIn("has lost", " ".join(self.pool_command("show")["problems"]))
        self.assertAlmostEqual(600, self.size(), delta=1)

        nfs.mount()
        self.wait_for_host("the host to recover", lambda: not self.unmounted())
        server = self.create_server(large)
        self.assertIn(server, node.guest.run(["ls", nfs.MOUNT]).stdout)

        # Nova-manage exits with 0 only if it finds no orphan, and heals a server.
        control_plane.nova_manage("placement", "audit", "--delete")
        self.assertEqual(500, self.allocated())
        control_plane.nova_manage(
            "placement", "heal_allocations", "--force", "--instance", server
        )
        self.assertEqual(500, self.allocated())

    def unmounted(self):
        found = api.placement("GET", f"/resource_providers/{self.host}/traits")
        return "CUSTOM_PCICARE_UNMOUNTED" in found["traits"]

    def test_ceph_is_measured_by_its_data_pool_and_resizes_in_place(self):
        self.addCleanup(ceph.stop)
        ceph.start()
        ceph.admit_node()
        self.need_node(ceph.NOVA_SETTINGS)
        # Nova-compute cannot go on without its Ceph.
        self.addCleanup(node.stop_compute)
        self.join()
        self.assertAlmostEqual(ceph.usable_gb(ceph.DATA_POOL), self.size(), delta=2)
        self.assertGreater(self.size(), 1.9 * ceph.usable_gb(ceph.POOL))

        # The pool has no room for both sizes.
        self.assertLess(self.size(), 40 + 60)
        server = self.create_server(self.flavor(40))
        self.act(server, "resize", "VERIFY_RESIZE", {"flavorRef": self.flavor(60)})
        self.assertEqual(60, self.allocated())
        self.act(server, "confirmResize", "ACTIVE")
        wait_for("the disk to be the server's", lambda: self.held(server) == 60)
        self.assertEqual(60, self.allocated())
        image = ceph.run("rbd", "info", f"{ceph.POOL}/{server}_disk")
        self.assertRegex(image, f"(?s)size 60 GiB.*data_pool: {ceph.DATA_POOL}")

        ceph.run("ceph", "osd", "pool", "set-quota", ceph.DATA_POOL, "max_bytes", "65G")
        self.wait_for_host("a pool of 65 GB", lambda: self.size() == 65)
        self.check_that_it_does_not_grow_while_an_osd_is_down()
        self.check_that_a_pool_on_the_same_osds_is_reported()

    def problems(self):
        return " ".join(self.pool_command("show", "lab")["problems"])

    def check_that_it_does_not_grow_while_an_osd_is_down(self):
        ceph.stop_osd()
        ceph.run("ceph", "osd", "pool", "set-quota", ceph.DATA_POOL, "max_bytes", "0")
        wait_for(
            "the host to see it", lambda: "not grow" in node.compute_log(), pause=2
        )
        self.assertIn("does not grow while OSDs are down", self.problems())
        self.assertEqual(65, self.size())
        ceph.start_osd()
        self.wait_for_host("the pool to grow", lambda: self.size() > 70)

    def check_that_a_pool_on_the_same_osds_is_reported(self):
        self.assertEqual("", self.problems())
        # As a host on that Ceph pool would make it, but for having no member.
        node.guest.write(
            "/run/other.conf",
            "[DEFAULT]\nstate_path = /run\n[libvirt]\nimages_rbd_pool = other\n",
        )
        made = api.placement("POST", "/resource_providers", {"name": "other"})
        self.addCleanup(api.placement, "DELETE", f"/resource_providers/{made['uuid']}")
        node.pcicare("--config-file=/run/other.conf", "pool", "create", "other")
        self.assertIn("Pool lab and pool other fill the same OSDs", self.problems())

    def act(self, server, action, status, body=None):
        api.compute("POST", f"/servers/{server}/action", {action: body})
        path = f"/servers/{server}"
        wait_for(
            f"{server} to be {status}",
            lambda: api.compute("GET", path)["server"]["status"] in (status, "ERROR"),
            pause=1,
        )
        self.wait_for_server(server, status)

    def held(self, server):
        held = api.placement("GET", f"/allocations/{server}")["allocations"]
        return held[self.pool]["resources"]["DISK_GB"]
