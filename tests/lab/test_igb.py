"""An SR-IOV physical function as a one-time-use device, with the reset cleaner.

A card is judged by a register that a reset restores, which QEMU reads for us.
"""

import contextlib

import testtools

from testbed.lab import api, card, second_host
from testbed.lab.nodes import DEVICE_SPECS, node
from testbed.lab.processes import wait_for
from tests.lab import base

CARD = base.Device(card.FLAVOR, card.ADDRESS)
SETTINGS = {
    "pci": {
        "device_spec": [
            *DEVICE_SPECS,
            card.device_spec(card.ADDRESS, one_time_use="yes"),
        ]
    },
    "pcicare": {"cleaners": "nvme,reset"},
}
MARK = bytes.fromhex("02abcdef0001")


@testtools.skipUnless(card.PRESENT, "It needs LAB_BACKPORTS=qemu.")
class PhysicalFunction(base.LabTestCase):
    stage = 30

    def setUp(self):
        super().setUp()
        self.need_node(SETTINGS)
        node.guest.run("modprobe igb")
        CARD.wait_until_offered()
        # VFIO resets a card too. A pause sets our reset apart from those.
        node.pcicare("pause")
        self.addCleanup(self.resume)
        self.paused = True

    def resume(self):
        if self.paused:
            self.paused = False
            node.pcicare("resume")

    @contextlib.contextmanager
    def nova_compute_frozen(self):
        """So it has no start-up at which to notice what happened meanwhile."""
        node.guest.run(f"kill -s STOP $(cat {node.PID_FILE})")
        try:
            yield
        finally:
            node.guest.run(f"kill -s CONT $(cat {node.PID_FILE})")

    def assert_stays_reserved_until_it_is_reset(self, server):
        def interface():
            line = f"ls /sys/bus/pci/devices/{CARD.address}/net"
            return node.guest.run(line, check=False).stdout.strip()

        wait_for("the server to leave", lambda: CARD.state() == "dirty", pause=5)
        name = wait_for("the host's driver", interface)
        node.guest.run(["ip", "link", "set", name, "address", MARK.hex(":")])
        self.assertEqual((1, 0), CARD.reserved_and_used())
        self.assertEqual(MARK[:4], card.receive_address(node.guest))

        self.resume()

        CARD.wait_until_offered()
        self.assertEqual("525400", card.receive_address(node.guest)[:3].hex())
        proof = CARD.certificate()
        self.assertEqual(
            (server, "pci-reset", "reset"),
            (proof["server_uuid"], proof["method"], proof["level"]),
        )

    def test_a_failed_build(self):
        since = len(node.compute_log())
        with self.guests_cannot_start():
            server = self.start_server(CARD.flavor)
            self.wait_for_server(server, "ERROR")

        self.assertIn("could not load PC BIOS", node.compute_log()[since:])
        self.assert_stays_reserved_until_it_is_reset(server)

    def test_a_reschedule(self):
        with second_host.running():
            with self.guests_cannot_start():
                server = self.start_server(CARD.flavor)
                shown = self.wait_for_server(server)
            self.assertEqual(second_host.HOST, shown["OS-EXT-SRV-ATTR:host"])

            self.assert_stays_reserved_until_it_is_reset(server)

            shown = api.compute("GET", f"/servers/{server}")["server"]
            self.assertEqual("ACTIVE", shown["status"])
            self.delete_server(server)

    def test_a_local_delete(self):
        server = self.create_server(CARD.flavor)
        driver = f"readlink /sys/bus/pci/devices/{CARD.address}/driver"
        self.assertIn("vfio-pci", node.guest.run(driver).stdout)

        with self.nova_compute_frozen():
            self.delete_locally(server)
            self.assertEqual((1, 0), CARD.reserved_and_used())
            self.assertIn("running", node.guest.run("virsh list").stdout)

        self.assert_stays_reserved_until_it_is_reset(server)
        self.assertEqual("", node.guest.run("virsh list --all --name").stdout.strip())
