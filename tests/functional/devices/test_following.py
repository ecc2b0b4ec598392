"""A server follows its drive to another address, with no command."""

import json
from unittest import mock

from nova import objects
from nova.pci import manager as pci_manager
import oslo_messaging

from nova_pcicare.devices.host import Unreachable
from nova_pcicare.devices.nova_host import relocation
from nova_pcicare.devices.nova_host.adapter import NovaHost
from testbed.embedded import cloud, faults
from tests.functional.devices.test_custody import SPARE_SLOT, Bays


class FollowingTest(Bays, cloud.JudgedCloud):
    def assert_has(self, server, *drives):
        """In its guest, in nova's claims and in placement, with its data."""
        rows = objects.PciDeviceList.get_by_instance_uuid(
            self.cell_context(), server["id"]
        )
        held = self.placement.get(f"/allocations/{server['id']}").body["allocations"]
        self.assertEqual(set(drives), set(self.drives_of(server)))
        self.assertEqual({d.address for d in drives}, {row.address for row in rows})
        self.assertEqual(
            set(map(self.provider, drives)),
            {uuid for uuid in held if "CUSTOM_DRIVE" in held[uuid]["resources"]},
        )
        for drive in drives:
            self.assertEqual((server["id"], 1), (drive.tenant, drive.erasures))
            found = self.inventory(drive)
            self.assertEqual((1, 1), (found["total"], found["reserved"]))

    def test_two_servers_whose_drives_changed_places(self):
        self.add_clean_host(2)
        (alice, hers), (bob, his) = self.stopped_server(), self.stopped_server()
        hers.vfio = his.vfio = True
        self.over_a_reboot({hers: his.address, his: hers.address})

        for server, drive in ((alice, hers), (bob, his)):
            self.act(server, "os-start", expect="ACTIVE")
            self.assert_has(server, drive)
        for server, drive in ((alice, hers), (bob, his)):
            self.delete(server)
            self.assert_comes_back(drive, erasures=2)

    def test_every_address_shifts_under_guests_that_nova_resumes(self):
        self.flags(resume_guests_state_on_host_boot=True)
        drives = self.add_clean_host(4)
        alice, bob = self.boot(flavor=self.flavor(drives=2)), self.boot()
        hers, his = self.drives_of(alice), self.drives_of(bob)
        (spare,) = set(drives) - {*hers, *his}
        shifted = [*(drive.address for drive in drives[1:]), SPARE_SLOT]

        self.over_a_reboot(dict(zip(drives, shifted)))

        self.assert_has(self.rested(alice, "ACTIVE"), *hers)
        self.assert_has(self.rested(bob, "ACTIVE"), *his)
        self.wait_until(lambda: not self.reserved(spare), "the spare")
        self.assertEqual([spare], self.drives_of(self.boot()))

    def test_a_stopped_servers_old_slot_is_offered_again(self):
        drives = self.add_clean_host(2)
        server, own = self.stopped_server()
        (spare,) = set(drives) - {own}

        self.over_a_reboot({own: spare.address, spare: own.address})

        self.wait_until(lambda: not self.reserved(spare), "the spare")
        self.assert_has(server, own)

    def test_beside_a_dirty_device_that_has_no_serial_number(self):
        *_, gpu = self.add_hardware("host1", 3)
        self.patch(self.READER, "supports", lambda _, it: it.address != gpu.address)
        self.start("host1")
        for drive in self.judge.on("host1"):
            self.assert_comes_back(drive)
        self.run_command("pause")
        self.ask("clean", gpu)
        self.wait_until(lambda: self.reserved(gpu), "the scheduler to lose it")
        server, own = self.stopped_server()

        self.over_a_reboot({own: SPARE_SLOT})

        self.assert_has(self.act(server, "os-start", expect="ACTIVE"), own)

    def test_a_suspended_server_resumes_on_its_drive(self):
        (drive,) = self.add_clean_host(1)
        server = self.act(self.boot(), "suspend", expect="SUSPENDED")
        self.over_a_reboot({drive: SPARE_SLOT})

        self.act(server, "resume", expect="ACTIVE")

        self.assert_has(server, drive)

    def test_a_servers_own_drives_in_another_order(self):
        one, other = self.add_clean_host(2)
        server = self.act(self.boot(flavor=self.flavor(drives=2)), "os-stop")
        self.over_a_reboot({one: other.address, other: one.address})

        self.assert_has(self.act(server, "os-start", expect="ACTIVE"), one, other)

    def test_into_the_slot_of_a_server_that_was_deleted_meanwhile(self):
        self.add_clean_host(2)
        (alice, hers), (bob, his) = self.stopped_server(), self.stopped_server()
        self.power_off()
        self._force_down("host1", True)
        self.delete(bob)
        hers.vfio = his.vfio = True
        self.swap(hers, his)
        self.start("host1")

        self.assert_has(self.act(alice, "os-start", expect="ACTIVE"), hers)
        self.assert_comes_back(his, erasures=2)

    def test_not_into_the_slot_of_a_server_whose_drive_is_missing(self):
        self.add_clean_host(2)
        (alice, hers), (bob, his) = self.stopped_server(), self.stopped_server()
        self.over_a_reboot({his: None, hers: his.address})

        self.assertIn(f"now in {hers.address}", self.refusal(alice))
        self.assertIn("not found on this host", self.refusal(bob))

        self.delete(bob)
        self.wait_until(lambda: not self.record(hers).displaced, "her claim to follow")
        self.assert_has(self.act(alice, "os-start", expect="ACTIVE"), hers)

    def test_a_crash_at_any_step_resumes(self):
        self.add_clean_host(2)
        (alice, hers), (bob, his) = self.stopped_server(), self.stopped_server()
        dead = oslo_messaging.MessagingTimeout("killed")

        save = pci_manager.PciDevTracker.save

        def save_only_frees(self, context):
            rows = self.pci_devs.objects
            if any(r.instance_uuid and "status" in r.obj_what_changed() for r in rows):
                raise dead
            save(self, context)

        for crash in (
            faults.placement_answers(503, "POST", "/allocations"),
            mock.patch.object(relocation, "move_claims", side_effect=Unreachable("it")),
            mock.patch.object(pci_manager.PciDevTracker, "save", save_only_frees),
            mock.patch.object(NovaHost, "_update_nova", side_effect=Unreachable("it")),
        ):
            with crash:
                self.over_a_reboot({hers: his.address, his: hers.address})
                self.settle()
                self.stop("host1")
            self.start("host1")

            for server, drive in ((alice, hers), (bob, his)):
                self.assert_has(self.act(server, "os-start", expect="ACTIVE"), drive)
                self.act(server, "os-stop")

    def test_the_refusal_gives_the_line_that_device_spec_lacks(self):
        self.offer(self.spec | self.TAGS | {"address": "0000:81:00.0"})
        self.add_clean_host(1)
        server, drive = self.stopped_server()
        self.over_a_reboot({drive: SPARE_SLOT})

        _, _, line = self.refusal(server).partition("device_spec = ")
        self.offer(json.loads(line.rstrip(".")))
        self.restart()

        self.assert_has(self.act(server, "os-start", expect="ACTIVE"), drive)
