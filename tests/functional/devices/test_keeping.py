"""A living server keeps its drives' data, or the operation is refused."""

import threading
from unittest import mock

from nova import exception
from nova.tests.functional.api import client

from nova_pcicare.cleaners import base
from nova_pcicare.devices import keeping
from testbed.embedded import cloud, faults, file_copies, fleet, old_nova, pools

DRIVER = "nova.virt.libvirt.LibvirtDriver"


class Keeping(fleet.FleetCloud):
    STORAGE = READABLE = True
    REMOTE_COMMANDS = False

    def server_on_a_drive(self, drives=1, **flavor):
        self.all = self.add_host(drives=drives)
        self.server = self.boot(flavor=self.flavor(**flavor))
        (self.drive,) = self.drives_of(self.server)
        self.others = [drive for drive in self.all if drive is not self.drive]

    def assert_has(self, *drives):
        server = self.rested(self.server, "ACTIVE")
        self.settle()
        held = self.placement.get(f"/allocations/{server['id']}").body["allocations"]
        self.assertEqual(set(drives), set(self.drives_of(server)))
        self.assertEqual((server["id"], 0), (self.drive.tenant, self.drive.erasures))
        for drive in self.all:
            self.assertEqual(drive in drives, self.provider(drive) in held)
            self.assertEqual(int(drive in drives), self.used(drive))

    def assert_it_ends_as_usual(self):
        self.act(self.server, "reboot", {"type": "HARD"}, expect="ACTIVE")
        self.assertIn(self.drive, self.drives_of(self.server))
        self.delete(self.server)
        self.assert_comes_back(self.drive)

    def set_property(self, value):
        body = {"metadata": {keeping.KEY: value}}
        self.api.api_post(f"/servers/{self.server['id']}/metadata", body)

    def refused(self, status, request, *arguments):
        error = self.assertRaises(client.OpenStackApiException, request, *arguments)
        self.assertEqual(status, error.response.status_code)
        return error.response.text


class ResizeTest(Keeping):
    def test_on_a_full_host_that_the_scheduler_likes_less(self):
        self.server_on_a_drive()
        self.add_host("host2")

        with faults.preferring("host2"):
            self.resize(self.server, self.flavor(vcpus=2))
        self.act(self.server, "confirmResize")

        self.assert_has(self.drive)
        self.assert_it_ends_as_usual()

    def test_more_drives_and_a_revert_and_a_confirm(self):
        self.server_on_a_drive(drives=2)

        self.resize(self.server, self.flavor(drives=2))
        self.assertEqual(set(self.all), set(self.drives_of(self.server)))
        self.act(self.server, "revertResize")
        self.assert_comes_back(*self.others)
        self.assert_has(self.drive)

        self.act(self.resize(self.server, self.flavor(drives=2)), "confirmResize")
        self.assert_has(*self.all)
        self.act(self.resize(self.server, self.flavor(2, vcpus=2)), "confirmResize")
        self.assert_has(*self.all)
        self.assert_it_ends_as_usual()

    def test_a_restart_before_the_confirm_or_the_revert(self):
        self.server_on_a_drive()
        for vcpus, end in (2, "revertResize"), (3, "confirmResize"):
            self.resize(self.server, self.flavor(vcpus=vcpus))
            self.restart()
            self.periodic()
            self.act(self.server, end)
            self.assert_has(self.drive)
        self.assert_it_ends_as_usual()

    def test_a_failure_on_either_side_of_the_stop(self):
        self.server_on_a_drive()
        for step in "migrate_disk_and_power_off", "finish_migration":
            with mock.patch(
                f"{DRIVER}.{step}", side_effect=exception.InternalError("injected")
            ):
                self.resize(self.server, self.flavor(vcpus=2), expect="ERROR")
            self.periodic()
            self.act(self.server, "reboot", {"type": "HARD"})
            self.assert_has(self.drive)
        self.assert_it_ends_as_usual()

    def test_a_resize_that_dies_in_a_restart(self):
        self.server_on_a_drive()
        with faults.migration_dies(reached := threading.Event()):
            body = {"resize": {"flavorRef": self.flavor(vcpus=2)}}
            self.api.post_server_action(self.server["id"], body)
            self.wait_until(reached.is_set, "the resize to begin")
        self.restart()

        self.assert_has(self.drive)
        self.assert_it_ends_as_usual()

    def test_an_evacuation_after_a_resize_has_its_delay(self):
        self.server_on_a_drive()
        self.act(self.resize(self.server, self.flavor(vcpus=2)), "confirmResize")
        self.add_host("host2")
        self.take_down("host1")
        self.act(self.server, "evacuate", {})
        self.start("host1")

        self.wait_for(self.drive, "dirty", waiting_for="86400 s after evacuate")

    def test_a_server_that_discards_gets_a_clean_drive(self):
        self.server_on_a_drive(drives=2, data="keep")
        self.set_property(" Discard")

        self.act(self.resize(self.server, self.flavor(vcpus=2)), "confirmResize")

        self.assertEqual(self.others, self.drives_of(self.server))
        self.assert_comes_back(self.drive)


class RefusalTest(Keeping):
    def test_the_api_refuses_and_says_how_to_waive(self):
        self.server_on_a_drive(drives=2)
        for action in (
            {"shelve": None},
            {"migrate": None},
            {"os-migrateLive": {"host": None, "block_migration": "auto"}},
            {"resize": {"flavorRef": self.flavor(drives=0)}},
        ):
            said = self.refused(
                403, self.api.post_server_action, self.server["id"], action
            )
            self.assertIn("pcicare:data=discard", said)

        self.set_property("discard")
        self.act(self.server, "shelve", expect="SHELVED_OFFLOADED")
        self.assert_comes_back(self.drive)

    def test_a_resize_that_its_host_has_no_room_for_leaves_it_running(self):
        self.server_on_a_drive()
        self.add_host("host2", drives=2)

        self.resize(self.server, self.flavor(drives=2), expect="ACTIVE")

        self.assert_has(self.drive)

    def test_a_device_that_is_not_storage_moves_as_on_stock_nova(self):
        with mock.patch.object(base.Device, "is_storage", False):
            self.server_on_a_drive()
            self.add_host("host2")
            self.act(self.migrate(self.server), "confirmResize")
            self.assert_comes_back(self.drive)

    def test_a_bad_value_is_refused_with_the_right_ones(self):
        self.server_on_a_drive()
        self.assertIn("keep or discard", self.refused(400, self.set_property, "no"))
        said = self.refused(400, self.flavor, 1, 1, "drive", "yes")
        self.assertIn("keep or discard", said)

    def test_a_drive_that_is_left_with_the_only_copy_is_kept_for_a_day(self):
        self.server_on_a_drive()
        with mock.patch.object(self.reconciler(), "run_pass"):
            self.set_property("discard")
            self.act(self.resize(self.server, self.flavor(drives=0)), "confirmResize")
            self.set_property("keep")
        self.wait_for(self.drive, "dirty", waiting_for="the only copy")


class WithoutControllerHooksTest(Keeping):
    CONTROLLER_HOOKS = False

    def test_a_resize_beside_a_spare_stays_on_its_drive(self):
        self.server_on_a_drive(drives=2)

        self.act(self.resize(self.server, self.flavor(vcpus=2)), "confirmResize")

        self.assert_has(self.drive)
        self.assert_comes_back(*self.others, erasures=0)

    def test_the_host_refuses_before_it_stops_the_guest(self):
        live = {"host": None, "block_migration": "auto"}
        actions = {"shelve": None, "migrate": None}
        actions |= {"resize": {"flavorRef": self.flavor(drives=0)}}
        actions |= {"os-migrateLive": live} if old_nova.MIGRATES_DEVICES_LIVE else {}
        self.add_host(drives=len(actions))
        servers = {action: self.boot() for action in actions}
        self.add_host("host2", drives=len(actions))
        images = len(self.glance.images)

        for action, server in servers.items():
            (drive,) = self.drives_of(server)
            self.act(server, action, actions[action], expect="ACTIVE")
            self.assertEqual([drive], self.drives_of(server))
            self.assertTrue(self.judge.domains_on(drive)[0].isActive())
            self.assert_kept(drive, server)

        self.assertEqual(images, len(self.glance.images))

    def test_a_server_whose_drive_is_out_of_its_slot_is_not_moved(self):
        self.useFixture(file_copies.FileCopies(self))
        self.server_on_a_drive(drives=2)
        self.act(self.server, "os-stop")
        self.power_off()
        self.arrange({self.drive: None})
        self.start("host1")
        self.add_host("host2")

        def assert_it_stays():
            for action in "migrate", "shelve":
                moved = self.act(self.server, action, expect="SHUTOFF")
                self.assertEqual("host1", moved["OS-EXT-SRV-ATTR:host"])

        assert_it_stays()
        self.assertIn(f"{self.drive.serial} is not in its", self.stdlog.logger.output)
        self.reconciler("host1").ledger.path.write_text("damaged")
        assert_it_stays()

    def test_a_damaged_ledger_keeps_no_other_server_from_leaving(self):
        self.add_host()
        server = self.boot(flavor=self._create_flavor())
        self.reconciler("host1").ledger.path.write_text("damaged")
        self.act(server, "shelve", expect="SHELVED_OFFLOADED")

    def test_an_offload_is_refused_after_a_shelve_under_an_earlier_release(self):
        self.flags(shelved_offload_time=-1)
        self.server_on_a_drive()
        with mock.patch.object(keeping, "keeps", return_value=False):
            self.api.post_server_action(self.server["id"], {"shelve": None})
            self._wait_for_state_change(self.server, "SHELVED")

        self.api.post_server_action(self.server["id"], {"shelveOffload": None})

        self._wait_for_action_fail_completion(
            self.server, "shelveOffload", "compute_shelve_offload_instance"
        )
        self.assert_kept(self.drive, self.server)


class StockTest(cloud.Cloud):
    DRIVER = cloud.STOCK

    @old_nova.needs_one_time_use
    def test_a_resize_leaves_the_data_behind(self):
        self.add_host(drives=2)
        server = self.boot()
        before = self.drives_of(server)
        self.resize(server, self.flavor(vcpus=2))
        self.assertNotEqual(before, self.drives_of(server))

    @old_nova.needs_one_time_use
    def test_a_migration_leaves_the_data_behind(self):
        (source,), server = self.add_host(), self.boot()
        (target,) = self.add_host("host2")
        self.migrate(server)
        self.assertNotEqual(source.data, target.data)

    @old_nova.needs_one_time_use
    def test_a_server_is_shelved_while_its_drive_is_out_of_its_slot(self):
        self.add_host(drives=2)
        server = self.boot()
        (drive,) = self.drives_of(server)
        self.act(server, "os-stop")
        self.power_off()
        self.arrange({drive: None})
        self.start("host1")
        self.act(server, "shelve", expect="SHELVED_OFFLOADED")


class PoolTest(pools.PoolCloud):
    STORAGE = READABLE = True

    def test_a_resize_in_place_and_a_copy_keep_the_pools_count(self):
        self.useFixture(file_copies.FileCopies(self))
        self.add_hosts("host1", "host2", drives=1)
        self.pool_of("host1", "host2")
        for drive in self.judge.drives.values():
            self.wait_until(lambda d=drive: not self.reserved(d), "its first check")
        server = self.boot("host1")
        (source,) = self.drives_of(server)
        data = source.data

        self.act(self.resize(server, self.flavor(vcpus=2)), "confirmResize")
        self.assertEqual([source], self.drives_of(server))
        self.act(self.migrate(server), "confirmResize")

        self.assertEqual([data], [drive.data for drive in self.drives_of(server)])
        self.assert_comes_back(source)
        self.assert_usage(pool=1)
