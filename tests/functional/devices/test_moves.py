"""Moves take what placement allocated, and failed ones strand nothing."""

import json
from unittest import mock

from nova import exception
from nova.pci import request as pci_request

from testbed.embedded import cloud, faults, old_nova


class Moves(cloud.JudgedCloud):
    def assert_has_what_was_allocated(self, server, host):
        self.assertEqual(host, self.show(server)["OS-EXT-SRV-ATTR:host"])
        allocated = set(self._get_allocations_by_server_uuid(server["id"]))
        on_host = set(self._get_all_rp_uuids_in_a_tree(self.compute_rp_uuids[host]))
        self.assertEqual(
            sorted(allocated & on_host - {self.compute_rp_uuids[host]}),
            sorted(map(self.provider, self.drives_of(server))),
        )


class MixedHostTest(Moves):
    def test_every_move_succeeds_among_dirty_drives(self):
        self.add_host("host1", drives=4)
        self.add_host("host2", drives=4)
        for host in ("host1", "host2"):
            self.run_command("pause", host=host)
            self.delete(self.boot(host))
        server = self.boot("host1")

        self.act(self.migrate(server), "confirmResize")
        self.assert_has_what_was_allocated(server, "host2")
        if old_nova.MIGRATES_DEVICES_LIVE:
            self.live_migrate(server)
        else:
            self.act(self.migrate(server), "confirmResize")
        self.assert_has_what_was_allocated(server, "host1")
        self.act(server, "shelve")
        self.act(server, "unshelve", {"host": "host2"}, expect="ACTIVE")
        self.assert_has_what_was_allocated(server, "host2")
        self.act(server, "shelve")
        self.act(server, "unshelve", {"host": "host2"}, expect="ACTIVE")
        self.assert_has_what_was_allocated(server, "host2")
        self.take_down("host2")
        self.act(server, "evacuate", {"host": "host1"})
        self.assert_has_what_was_allocated(server, "host1")


class OrdinaryDeviceTest(Moves):
    TAGS = {}

    def resize_past_a_free_device(self):
        """Return the devices that the server has, and those it was allocated."""
        drives = self.add_host(drives=3)
        server = self.boot()
        spare = sorted(set(drives) - set(self.drives_of(server)), key=repr)
        self.set_inventory(spare[0], reserved=1)
        self.resize(server, self.flavor(vcpus=2), expect=None)
        return self.drives_of(server), [spare[1]]

    def test_a_move_takes_the_allocated_one(self):
        self.assertEqual(*self.resize_past_a_free_device())

    def test_on_stock_nova_it_does_not(self):
        self.DRIVER = cloud.STOCK
        self.assertNotEqual(*self.resize_past_a_free_device())

    def test_two_aliases_of_one_class_each_get_a_device_that_fits(self):
        fast = self.spec | {"traits": "fast"}
        aliases = [self.spec | {"name": "drive"}, fast | {"name": "fast"}]
        self.flags(group="pci", alias=list(map(json.dumps, aliases)))
        if hasattr(pci_request, "get_alias_from_config"):
            pci_request.get_alias_from_config.cache_clear()
        self.offer(fast | {"address": "0000:81:00.0"}, self.spec)
        self.add_host("host1", drives=2)
        self.add_host("host2", drives=3)
        server = self.boot("host1", self.flavor(alias="drive:1,fast"))

        self.migrate(server)

        self.assert_has_what_was_allocated(server, "host2")


class RefusalTest(Moves):
    def setUp(self):
        super().setUp()
        (self.dirty,) = self.add_host("host1")
        self.run_command("pause")
        self.delete(self.boot())
        self.add_host("host2")

    def test_a_refused_build_reschedules(self):
        self.set_inventory(self.dirty, reserved=0)
        with faults.preferring("host1"):
            server = self.boot()

        self.assertIn("Refused PCI devices", self.stdlog.logger.output)
        self.assert_has_what_was_allocated(server, "host2")
        self.wait_until(lambda: self.reserved(self.dirty), "it to be reserved again")

    def test_a_refused_move_leaves_the_server_where_it_was(self):
        server = self.boot("host2")
        live = [self.live_migrate] if old_nova.MIGRATES_DEVICES_LIVE else []
        for move in (self.migrate, *live):
            self.settle()
            self.set_inventory(self.dirty, reserved=0)
            self.stdlog.delete_stored_logs()

            move(server, expect="ACTIVE")

            self.assertIn("Refused PCI devices", self.stdlog.logger.output)
            self.assert_has_what_was_allocated(server, "host2")

    def test_the_next_resource_update_reserves_it_again(self):
        self.set_inventory(self.dirty, reserved=0)
        self.periodic()
        self.assertEqual(1, self.reserved(self.dirty))

        self.placement.delete(f"/resource_providers/{self.provider(self.dirty)}")
        with faults.placement_requests() as requests:
            self.periodic()
        url = f"/resource_providers/{self.provider(self.dirty)}/inventories"
        self.assertEqual(
            (1, 1), (requests.count(("PUT", url)), self.reserved(self.dirty))
        )

    def test_the_start_check_refuses_a_drive_that_the_claim_did_not_mark(self):
        self.set_inventory(self.dirty, reserved=0)
        service = self.service()
        with (
            mock.patch.object(service, "claim"),
            mock.patch.object(service, "unavailable", return_value={}),
            mock.patch.object(service, "offers", return_value={}),
            mock.patch.object(self.reconciler(), "run_pass"),
        ):
            self.boot("host1", expect="ERROR")

        self.assertIn("was not given to this server", self.stdlog.logger.output)


class FailedMoveTest(Moves):
    def setUp(self):
        super().setUp()
        self.add_host("host1", drives=2)
        self.server = self.boot()
        (self.source,) = self.drives_of(self.server)

    def breaking(self, method):
        return mock.patch(
            f"nova.virt.libvirt.LibvirtDriver.{method}",
            side_effect=exception.InternalError("injected"),
        )

    def assert_released_by_hand(self):
        (migration,) = self.migrations(self.server)
        self.reconciler().schedule.wake_all()  # as its timer does each minute
        self.wait_for(self.source, "in-use", f"failed migration {migration['uuid']}")
        self.assert_kept(self.source, self.server)

        self.ask("drop-claim", self.source)
        self.undefine(self.source)

        self.assert_comes_back(self.source)

    def test_a_migration_that_fails_on_the_source(self):
        (destination,) = self.add_host("host2")
        with self.breaking("migrate_disk_and_power_off"):
            self.migrate(self.server, expect="ERROR")

        self.assert_comes_back(destination)
        self.assert_kept(self.source, self.server)

    def test_a_migration_that_fails_on_the_destination(self):
        self.add_host("host2")
        with self.breaking("finish_migration"):
            self.migrate(self.server, expect="ERROR")
        self.assert_released_by_hand()

    def test_a_same_host_resize_that_fails_early(self):
        (other,) = set(self.judge.drives.values()) - {self.source}
        with self.breaking("migrate_disk_and_power_off"):
            self.resize(self.server, self.flavor(vcpus=2), expect="ERROR")

        self.assert_comes_back(other)
        self.restart()
        self.act(self.server, "reboot", {"type": "HARD"}, expect="ACTIVE")
        self.assert_kept(self.source, self.server)

    def test_a_same_host_resize_that_fails_late(self):
        with self.breaking("finish_migration"):
            self.resize(self.server, self.flavor(vcpus=2), expect="ERROR")
        self.undefine(self.source)
        self.periodic()
        self.restart()
        self.assert_released_by_hand()

    @old_nova.needs_live_migration
    def test_a_live_migration_that_is_rolled_back(self):
        (destination,) = self.add_host("host2")
        with faults.live_migration_fails():
            # Nova's threads race for whether the running server shows ERROR.
            self.live_migrate(self.server, expect=None)

        self.assert_comes_back(destination)
        self.assert_kept(self.source, self.server)

    def test_an_evacuation_that_fails(self):
        (destination,) = self.add_host("host2")
        self.take_down("host1")
        with faults.spawn_fails():
            self.act(self.server, "evacuate", {}, expect="ERROR")
        self.start("host1")

        self.assert_comes_back(destination)
        self.assert_kept(self.source, self.server)


class AbortedClaimTest(Moves):
    """LP 1860555: the claim itself fails, after it has taken the device."""

    def boot_with_a_failing_claim(self):
        (drive,) = self.add_host("host1")
        self.add_host("host2", drives=2)
        tracker = self.computes["host1"].manager.rt
        with (
            faults.preferring("host1"),
            mock.patch.object(tracker, "_update", side_effect=OSError("injected")),
        ):
            server = self.boot(expect=None)
        return drive, server, tracker.pci_tracker

    def test_the_drive_comes_back_and_the_build_moves_on(self):
        drive, server, _ = self.boot_with_a_failing_claim()
        self.assert_has_what_was_allocated(server, "host2")
        self.assert_comes_back(drive)
        self.assertEqual([drive], self.drives_of(self.boot("host1")))

    def test_stock_nova_keeps_the_claim(self):
        self.DRIVER = cloud.STOCK
        _, server, pci_tracker = self.boot_with_a_failing_claim()
        self.assertTrue(pci_tracker.allocations[server["id"]])
