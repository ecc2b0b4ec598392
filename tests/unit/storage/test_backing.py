"""What a host knows of its storage. Ceph is a script that prints its JSON."""

import json
import os
import pathlib

import fixtures
from oslo_utils import units
import testtools

from nova_pcicare.storage import backing


class BackingTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.folder = pathlib.Path(self.useFixture(fixtures.TempDir()).path)
        path = f"{self.folder}:{os.environ['PATH']}"
        self.useFixture(fixtures.EnvironmentVariable("PATH", path))

    def ceph(self, script, pool="vms"):
        (self.folder / "ceph").write_text(f"#!/bin/sh\n{script}\n")
        (self.folder / "ceph").chmod(0o755)
        return backing.Ceph(pool, "nova", None)

    def test_ceph_counts_usable_space_and_not_replicas(self):
        stats = {"stored": 8, "bytes_used": 24, "max_avail": 70}
        stats = {name: size * units.Gi for name, size in stats.items()}
        answer = json.dumps({"fsid": "a", "pools": [{"name": "vms", "stats": stats}]})
        vms = self.ceph(f"echo '{answer}'")
        other = self.ceph(f"echo '{answer}'", pool="other")

        self.assertEqual(backing.Space(78, 8), vms.space())
        self.assertNotEqual(vms.identity(), other.identity())
        self.assertRaisesRegex(backing.StorageError, "images_rbd_pool", other.space)

    def test_a_ceph_that_refuses_is_quoted(self):
        ceph = self.ceph("echo permission denied >&2; exit 13")
        self.assertRaisesRegex(backing.StorageError, "denied.*rbd_user", ceph.space)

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
