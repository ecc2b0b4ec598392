"""Our tempest plugin accepts the lab, given only credentials and a flavor."""

import sys

import fixtures
import testtools
from testtools import content

from testbed.lab import layout, tempest_runs
from testbed.lab.guest import Controller, Guest, Namespace
from tests.lab import base, pools

sys.path.append(str(layout.CHECKOUT / "tempest-plugin"))
from nova_pcicare_tempest import pattern

POOL = "test_a_pool_is_counted_once"


class TempestTestCase(base.LabTestCase):
    def tempest(self, wanted):
        output = layout.LOGS / "tempest.txt"
        flavor = {"pcicare": {"flavor": "drive-a", "drive_timeout": 300}}
        found = tempest_runs.run(f"^nova_pcicare_tempest.*{wanted}", flavor, output)
        self.addDetail("tempest", content.text_content(output.read_text()))
        return {name.split(".")[-1].rstrip(")"): found[name] for name in found}


class TwoHosts(TempestTestCase):
    stage = 60

    def test_all_that_needs_no_pool_and_no_login_passes(self):
        self.need_both_nodes()
        self.assertEqual(
            {
                "test_a_drive_returns_after_a_delete": "ok",
                "test_the_tenant_sees_the_erase": "ok",
                "test_a_resize_keeps_the_drive": "ok",
                "test_a_migration_returns_the_drive_that_it_left": "ok",
                "test_a_shelve_is_refused": "ok",
                "test_a_qemu_image_boots": "ok",
                POOL: "SKIPPED",
                "DataTest": "SKIPPED",
            },
            self.tempest(""),
        )


class WithAPool(TempestTestCase, pools.PoolTestCase):
    def test_the_pool_is_counted_once(self):
        self.need_node()
        self.join("--size", "78")
        self.assertEqual({POOL: "ok"}, self.tempest(POOL))


class Pattern(testtools.TestCase):
    """Tempest cannot log in to the lab's servers, so this runs its commands itself."""

    def setUp(self):
        super().setUp()
        self.drive = Controller("TEMPEST", [Namespace(16), Namespace(24)])
        self.guest = Guest(self.useFixture(fixtures.TempDir()).path, [self.drive])
        self.guest.boot()
        self.addCleanup(self.guest.power_cut)

    def shell(self, line):
        return self.guest.run(["bash", "-c", f"set -eu -o pipefail; {line}"]).stdout

    def zero(self, namespace, offset, size):
        with self.guest.backing_file(self.drive, namespace).open("r+b") as file:
            file.seek(offset)
            file.write(bytes(size))
        self.shell("blockdev --flushbufs /dev/nvme0n?")

    def test_it_shows_a_damaged_copy_and_an_unfinished_erase(self):
        secret = pattern.Pattern()
        secret.write(self.shell)
        written = secret.digests(self.shell)
        self.assertEqual(18, len({digest for _, digest in written}))

        self.zero(0, 2**20 - 1, 1)
        self.assertNotEqual(written, secret.digests(self.shell))

        self.zero(0, 0, 16 * 2**20)
        self.zero(1, 0, 24 * 2**20 - 512)
        self.assertEqual([("/dev/nvme0n2", 23)], secret.found_at(self.shell))
