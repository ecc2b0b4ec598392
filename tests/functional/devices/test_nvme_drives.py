"""The nvme cleaner behind nova, on our simulated controller."""

import json
import re
import threading

import os_traits

from nova_pcicare.conf import kinds
from testbed import terminal
from testbed.embedded import cloud, old_nova
from testbed.simulator import simulated_drives

FIRST, SECOND = "0000:81:00.0", "0000:81:01.0"


class NvmeTest(cloud.Cloud):
    OPTIONS = {}

    def setUp(self):
        super().setUp()
        self.bay = self.useFixture(simulated_drives.SimulatedDrives())
        self.first = self.bay.add(FIRST, serial="FIRST")
        self.second = self.bay.add(SECOND, serial="SECOND")

    def cleaner_command(self, host):
        return ""

    def start_host(self):
        self.slots = self.add_host(drives=2)

    def wait_for_offer(self, slot):
        self.wait_for(slot, "clean")
        self.wait_until(lambda: not self.reserved(slot), f"{slot} to be unreserved")

    def start_with_a_tenant(self):
        self.start_host()
        for slot in self.slots:
            self.wait_for_offer(slot)
        server = self.boot()
        (slot,) = self.drives_of(server)
        drive = self.bay.drives[slot.address]
        drive.fill(b"secret")
        return server, slot, drive

    def test_the_default_settings_erase_certify_and_publish_traits(self):
        for trait in {"HW_NVME_CES", "HW_NVME_BES"} - set(os_traits.get_traits()):
            old_nova.teach_placement(trait)
        server, slot, drive = self.start_with_a_tenant()

        self.delete(server)

        self.wait_for_offer(slot)
        self.periodic()
        self.assertFalse(drive.holds(b"secret"))
        self.assertLessEqual({"HW_NVME_CES", "HW_NVME_BES"}, self.traits(slot))
        _, out, _ = self.run_command(
            "device", "certificate", drive.serial.lower(), "-f", "json"
        )
        certificate = json.loads(out)
        self.assertEqual(
            ("purge", server["id"], server["tenant_id"]),
            tuple(certificate[key] for key in ("level", "server_uuid", "project_id")),
        )

    def test_a_drive_is_qualified_only_once_its_server_has_left(self):
        server, slot, drive = self.start_with_a_tenant()
        self.ask("hold", slot, "--reason", "a new model")
        qualify = "device", "qualify", drive.serial, "--confirm", drive.serial, "--json"
        self.assertEqual(1, self.run_command(*qualify)[0])
        self.delete(server)
        self.wait_for(slot, "held")
        self.assertTrue(drive.holds(b"secret"))

        status, out, err = self.run_command(*qualify)

        self.assertEqual(0, status, err)
        self.assertEqual({True}, {one["works"] for one in json.loads(out)["trials"]})
        self.assertEqual((False, True), (drive.holds(b"secret"), self.reserved(slot)))

    def test_on_a_terminal_qualify_asks_for_the_serial_and_shows_progress(self):
        self.start_host()
        self.wait_for_offer(self.slots[0])
        self.ask("hold", self.slots[0])
        self.wait_for(self.slots[0], "held")
        seen = threading.Event()
        self.addCleanup(seen.set)
        self.first.sanitizes.clear()
        self.first.before = lambda _: len(self.first.sanitizes) > 1 and seen.wait()
        words = "--config-file", self.state_dir / "host1.conf", "device", "qualify"
        screen = self.useFixture(terminal.Terminal("nova-pcicare", *words, "FIRST"))

        def wait_to_see(pattern):
            self.wait_until(lambda: re.search(pattern, screen.read()), pattern)

        wait_to_see("Type its serial number")
        screen.type("first\n")
        wait_to_see(r"qualifying +[1-9]\d?%\|")
        seen.set()
        wait_to_see(r"(?s)100%\|.*Settings for this model.*is still held")

    def test_a_kind_is_chosen_by_the_class_that_nova_reports(self):
        section = "pcicare:slow"
        self.flags(group="pcicare", kinds=["slow"])
        kinds.register(cloud.CONF)
        self.flags(group=section, resource_class=["drive"], nvme_methods=["overwrite"])
        self.start_host()
        self.wait_for_offer(self.slots[0])

        _, out, _ = self.run_command("device", "certificate", "FIRST", "-f", "json")

        found = [json.loads(out)[key] for key in ("kind", "resource_class", "method")]
        self.assertEqual(["slow", "CUSTOM_DRIVE", "overwrite"], found)

    def test_an_unknown_drive_with_a_signature_is_held(self):
        self.first.fill(b"bluestore block device\n")
        self.start_host()

        self.wait_for(self.slots[0], "held", waiting_for="ceph_bluestore")
        self.assertTrue(self.first.holds(b"bluestore"))
        self.assertIsNone(self.shown(self.slots[0])["baseline"])
        self.wait_for_offer(self.slots[1])

        self.ask("relearn", self.slots[0])
        self.wait_until(lambda: self.shown(self.slots[0])["baseline"], "a baseline")
        self.assertTrue(self.first.holds(b"bluestore"))

    def test_records_follow_drives_that_swap_slots(self):
        self.start_host()
        for slot in self.slots:
            self.wait_for_offer(slot)
        self.ask("hold", self.slots[0], "--reason", "evidence")
        self.first.fill(b"secret")
        self.stop("host1")
        self.bay.plug(FIRST, self.second)
        self.bay.plug(SECOND, self.first)

        self.start("host1")

        self.wait_for(self.slots[1], "held", waiting_for="evidence")
        self.settle()
        self.assertEqual("FIRST", self.shown(self.slots[1])["serial"])
        self.assertTrue(self.first.holds(b"secret"))

    def test_a_clean_drive_replaced_behind_vfio_is_not_handed_out(self):
        self.start_host()
        for slot in self.slots:
            self.wait_for_offer(slot)
        self.power_off()
        stranger = self.bay.add(FIRST, serial="STRANGER")
        stranger.fill(b"secret")
        stranger.driver = self.second.driver = "vfio-pci"

        self.start("host1")

        self.wait_for(self.slots[0], "held")
        self.wait_for_offer(self.slots[1])
        self.assertTrue(stranger.holds(b"secret"))
