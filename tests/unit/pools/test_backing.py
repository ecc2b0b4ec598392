"""What a host knows of a directory."""

import pathlib

import fixtures
import testtools

from nova_pcicare.pools import backing


class BackingTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.folder = pathlib.Path(self.useFixture(fixtures.TempDir()).path)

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
