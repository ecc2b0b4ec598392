"""What a host makes of Ceph's answers. The lab has them from a real cluster."""

import os
import pathlib

import fixtures
import testtools

from nova_pcicare.pools import backing
from nova_pcicare.pools.ceph import Ceph
from testbed.simulator.ceph import Cluster, Pool

VMS = Ceph("vms", "nova", None)


class CephTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.cluster = self.useFixture(Cluster())
        self.cluster.pools["vms"] = self.pool = Pool(stored=8, max_avail=70)

    def test_it_counts_usable_space_and_not_replicas(self):
        other = Ceph("other", "nova", None)
        self.assertEqual(backing.Space(78, 8), VMS.space())
        self.assertNotEqual(VMS.identity(), other.identity())
        self.assertRaisesRegex(backing.StorageError, "images_rbd_pool", other.space)

    def test_an_erasure_coded_data_pool_is_measured_and_not_its_metadata(self):
        self.pool.data_pool = "data"
        self.cluster.pools["data"] = Pool(1024, 499 * 1024, coded=True)
        self.assertEqual(backing.Space(500 * 1024, 1024), VMS.space())

    def test_a_quota_bounds_the_size(self):
        for self.pool.quota, size in (0, 78), (50, 50), (100, 78), (5, 8):
            self.assertEqual(size, VMS.space().total_gb)

    def test_so_does_the_raw_space_that_its_copies_need(self):
        self.cluster.raw_free = 90
        for self.pool.coded, size in (False, 8 + 30), (True, 8 + 60):
            self.assertEqual(size, VMS.space().total_gb)

    def test_a_reading_is_doubted_until_every_object_has_its_copies(self):
        self.cluster.osds_down = 1
        self.assertEqual("OSDs are down", VMS.space().doubt)
        self.cluster.osds_down, self.cluster.pg_state = 0, "active+recovering+degraded"
        self.assertEqual("objects lack copies", VMS.space().doubt)
        self.cluster.pg_state = "active+clean+scrubbing"
        self.assertIsNone(VMS.space().doubt)
        self.cluster.refused = ("status",)
        self.assertIn("access denied", VMS.space().doubt)

    def test_rivals_are_the_pools_whose_data_is_on_the_same_osds(self):
        self.pool.rule = "hdd"
        self.cluster.pools |= {
            "anywhere": Pool(),
            "fast": Pool(rule="ssd"),
            "cold": Pool(rule="ssd", data_pool="cold-data"),
            "cold-data": Pool(rule="hdd"),
        }
        names = "vms", "anywhere", "fast", "cold", "on another cluster"
        name_of = {Ceph(name, None, None).identity(): name for name in names}
        self.assertEqual(
            {"anywhere", "cold"}, set(map(name_of.get, VMS.rivals(name_of)))
        )
        self.cluster.refused = ("osd crush",)
        self.assertEqual(3, len(VMS.rivals(name_of)))


class ProgramTest(testtools.TestCase):
    def test_a_ceph_that_refuses_or_rambles_is_quoted(self):
        folder = pathlib.Path(self.useFixture(fixtures.TempDir()).path)
        path = f"{folder}:{os.environ['PATH']}"
        self.useFixture(fixtures.EnvironmentVariable("PATH", path))
        for name in "ceph", "rbd":
            for script in "echo denied >&2; exit 13", "echo '[1]'", "echo denied":
                for program, line in ("rbd", "echo []"), (name, script):
                    (folder / program).write_text(f"#!/bin/sh\n{line}\n")
                    (folder / program).chmod(0o755)
                error = self.assertRaises(backing.StorageError, VMS.space)
                self.assertRegex(str(error), f"^`{name} .*failed: .+rbd_user")
                self.assertEqual("exit" in script, "denied" in str(error))
