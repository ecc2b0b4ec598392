"""What a host knows of its storage. Ceph is two scripts that print its JSON."""

import json
import os
import pathlib

import fixtures
from oslo_utils import units
import testtools

from nova_pcicare.pools import backing


class BackingTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.folder = pathlib.Path(self.useFixture(fixtures.TempDir()).path)
        path = f"{self.folder}:{os.environ['PATH']}"
        self.useFixture(fixtures.EnvironmentVariable("PATH", path))

    def program(self, name, script):
        (self.folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.folder / name).chmod(0o755)

    def cluster(self, data_pool="", **pools):
        """Each pool's statistics are in GB."""
        listed = [
            {"name": name, "stats": {key: n * units.Gi for key, n in stats.items()}}
            for name, stats in pools.items()
        ]
        self.program("ceph", f"echo '{json.dumps({'fsid': 'a', 'pools': listed})}'")
        options = [{"name": "rbd_default_data_pool", "value": data_pool}]
        self.program("rbd", f"echo '{json.dumps(options)}'")
        return backing.Ceph("vms", "nova", None)

    def test_ceph_counts_usable_space_and_not_replicas(self):
        vms = self.cluster(vms={"stored": 8, "bytes_used": 24, "max_avail": 70})
        other = backing.Ceph("other", "nova", None)

        self.assertEqual(backing.Space(78, 8), vms.space())
        self.assertNotEqual(vms.identity(), other.identity())
        self.assertRaisesRegex(backing.StorageError, "images_rbd_pool", other.space)

    def test_an_erasure_coded_data_pool_is_measured_and_not_its_metadata(self):
        vms = self.cluster(
            "data",
            vms={"stored": 0, "max_avail": 5 * 1024},
            data={"stored": 1024, "max_avail": 499 * 1024},
        )
        self.assertEqual(backing.Space(500 * 1024, 1024), vms.space())

    def test_a_quota_bounds_the_size(self):
        for quota, size in (0, 78), (50, 50), (100, 78), (5, 8):
            vms = self.cluster(vms={"stored": 8, "max_avail": 70, "quota_bytes": quota})
            self.assertEqual(size, vms.space().total_gb)

    def test_a_ceph_that_refuses_or_rambles_is_quoted(self):
        for name in "ceph", "rbd":
            for script in "echo denied >&2; exit 13", "echo '[1]'", "echo denied":
                vms = self.cluster()
                self.program(name, script)
                error = self.assertRaises(backing.StorageError, vms.space)
                self.assertRegex(str(error), f"^`{name} .*failed: .+rbd_user")
                self.assertEqual("exit" in script, "denied" in str(error))

    def test_a_directory_is_the_same_under_any_mount_point(self):
        for name in ("nfs", "local"):
            (self.folder / name).mkdir()
        (self.folder / "mount").symlink_to("nfs")
        nfs, mount, local, missing = (
            backing.Directory(self.folder / name)
            for name in ("nfs", "mount", "local", "missing")
        )
        self.assertIsNone(nfs.identity())
        self.assertEqual(nfs.identity(create=True), mount.identity())
        self.assertNotEqual(nfs.identity(), local.identity(create=True))
        self.assertRaisesRegex(backing.StorageError, "is mounted", missing.space)
