"""Servers move between two real nodes, judged by the bytes of the backing files.

Each step of the story finds the server by its name, so on a lab that is up with both
nodes it can be run alone: tools/lab test test_moves.KeptData.resize_in_place
"""

import hashlib
import random

from testbed.lab import api, cloud
from testbed.lab.nodes import DRIVES, NODES, SECOND_DRIVES, node, second_node
from testbed.lab.processes import wait_for
from tests.lab import base

NAME = "mover"
MIB = 2**20


def drive_on(host):
    drives = DRIVES if host is node else SECOND_DRIVES
    return base.Drive(drives["drive-a"], host)


def known_bytes(namespace, size):
    """No two sectors are alike, and every fourth MiB is left as zeros."""
    noise = random.Random(namespace)
    return b"".join(
        bytes(512) if at // MIB % 4 == 2 else base.SECRET[:16] + noise.randbytes(496)
        for at in range(0, size, 512)
    )


def images_for(drive):
    return [known_bytes(n, path.stat().st_size) for n, path in enumerate(drive.files)]


def digests(images):
    return [hashlib.sha256(image).hexdigest() for image in images]


class MovesTestCase(base.DriveTestCase):
    stage = 60

    def setUp(self):
        super().setUp()
        self.need_both_nodes()

    def host_of(self, server):
        name = api.compute("GET", f"/servers/{server}")["server"][
            "OS-EXT-SRV-ATTR:host"
        ]
        return next(each for each in NODES if each.host == name)

    def source_and_destination(self, server):
        source = self.host_of(server)
        return drive_on(source), drive_on(second_node if source is node else node)

    def confirm(self, server):
        api.compute("POST", f"/servers/{server}/action", {"confirmResize": None})
        wait_for("the confirm", lambda: self.status(server) == "ACTIVE", pause=1)

    def status(self, server):
        return api.compute("GET", f"/servers/{server}")["server"]["status"]

    def assert_runs_on(self, server, drive):
        self.assertIs(drive.node, self.host_of(server))
        domain = drive.node.guest.run(["virsh", "dumpxml", server]).stdout
        self.assertRegex(domain, r"<domain type='qemu' id='\d+'")
        self.assertRegex(
            domain, f"<source>\\s*<address [^>]*bus='0x{drive.address[5:7]}'"
        )
        claimed = api.placement("GET", f"/allocations/{server}")["allocations"]
        self.assertIn(drive.provider, claimed)


class DiscardedData(MovesTestCase):
    def test_a_server_that_gives_up_its_data_migrates_to_a_clean_drive(self):
        old, new = drive_on(node), drive_on(second_node)
        old.wait_until_offered()
        discard = {"pcicare:data": "discard"}
        server = self.create_server("drive-a", host=node.host, metadata=discard)
        old.plant()
        new.wait_until_offered()

        self.act(server, "migrate", "VERIFY_RESIZE")

        self.assert_runs_on(server, new)
        self.assertEqual(0, new.namespaces_with_tenant_bytes())
        self.assertTrue(old.is_intact())
        self.confirm(server)
        self.assert_comes_back_clean(old)


class KeptData(MovesTestCase):
    def test_a_server_has_the_same_bytes_after_every_move(self):
        self.create()
        self.addCleanup(self.delete_server, self.server)
        self.resize_in_place()
        self.migrate_and_kill_the_source()
        self.migrate()
        self.shift_addresses()
        self.delete()

    @property
    def server(self):
        (found,) = api.compute("GET", f"/servers?name=^{NAME}$")["servers"]
        return found["id"]

    def assert_runs_with_its_bytes_on(self, drive):
        self.assert_runs_on(self.server, drive)
        found = [path.read_bytes() for path in drive.files]
        self.assertEqual(digests(images_for(drive)), digests(found))

    def create(self):
        drive = drive_on(node)
        drive.wait_until_offered()
        self.wait_for_server(self.request_server("drive-a", name=NAME, host=node.host))
        drive.write(images_for(drive))

    def resize_in_place(self):
        drive, _ = self.source_and_destination(self.server)
        flavor = {"flavorRef": cloud.DRIVE_LARGE}
        self.act(self.server, "resize", "VERIFY_RESIZE", flavor)
        self.confirm(self.server)
        self.assertEqual(128, self.wait_for_server(self.server)["flavor"]["ram"])
        self.assert_runs_with_its_bytes_on(drive)

    def migrate_and_kill_the_source(self):
        source, destination = self.source_and_destination(self.server)
        destination.wait_until_offered()
        destination.throttle(MIB // 2)
        try:
            api.compute("POST", f"/servers/{self.server}/action", {"migrate": None})
            wait_for("the copy to begin", destination.namespaces_with_tenant_bytes)
            source.node.kill_compute_and_children()
            copied = [path.read_bytes() for path in destination.files]
        finally:
            destination.throttle(0)
        self.assertNotEqual(digests(images_for(source)), digests(copied))

        self.need_both_nodes()

        self.wait_for_server(self.server)
        self.assert_runs_with_its_bytes_on(source)
        self.assert_comes_back_clean(destination)

    def migrate(self):
        source, destination = self.source_and_destination(self.server)
        destination.wait_until_offered()
        self.act(self.server, "migrate", "VERIFY_RESIZE")
        self.assert_runs_with_its_bytes_on(destination)
        left = [path.read_bytes() for path in source.files]
        self.assertEqual(digests(images_for(source)), digests(left))

        self.confirm(self.server)

        self.assert_comes_back_clean(source)
        self.assert_runs_with_its_bytes_on(destination)

    def shift_addresses(self):
        before = drive_on(second_node).address
        self.act(self.server, "os-stop", "SHUTOFF")
        second_node.shut_down()
        second_node.guest.shift_bays(2)
        self.need_both_nodes()

        self.act(self.server, "os-start", "ACTIVE")

        self.assertNotEqual(before, drive_on(second_node).address)
        self.assert_runs_with_its_bytes_on(drive_on(second_node))

    def delete(self):
        drive, _ = self.source_and_destination(self.server)
        self.delete_server(self.server)
        self.assert_comes_back_clean(drive)
