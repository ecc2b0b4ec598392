"""What is kept rather than erased, and the commands that act on it."""

import json

from nova_pcicare.devices import traits
from testbed.embedded import cloud, faults, old_nova


class FirstStartTest(cloud.JudgedCloud):
    OPTIONS = {}

    @old_nova.needs_one_time_use
    def test_each_drive_is_judged_by_what_stock_nova_left(self):
        drives = self.add_host(drives=3, driver=cloud.STOCK)
        living, deleted = self.boot(), self.boot()
        (in_use,), (left,) = self.drives_of(living), self.drives_of(deleted)
        (free,) = set(drives) - {in_use, left}
        self.delete(deleted)

        self.restart()

        self.assert_comes_back(free)
        self.assert_kept(in_use, living)
        self.assert_kept(left, deleted)
        listed = json.loads(self.run_command("device", "list", "-f", "json")[1])
        self.assertEqual(
            {free.address: "clean", in_use.address: "in-use", left.address: "held"},
            {row["address"]: row["state"] for row in listed},
        )
        self.assertIn(traits.HELD, self.traits(left))

        self.run_command("device", "release", "--all")
        self.delete(living)

        self.assert_comes_back(left)
        self.assert_comes_back(in_use)
        self.assertNotIn(traits.HELD, self.traits(left))

    def test_a_new_drive_is_not_offered_until_it_is_cleaned(self):
        with faults.placement_requests() as requests:
            self.judge.add("host1", "0000:81:00.0").hang()
            (drive,) = self.add_host()
            self.wait_for(drive, "cleaning")
            offered = [path for verb, path in requests if verb == "PUT"]
        url = f"/resource_providers/{self.provider(drive)}/inventories"
        self.assertEqual((1, 1), (offered.count(url), self.reserved(drive)))
        self.boot(expect="ERROR")

        drive.hang(False)

        self.assert_comes_back(drive)

    def test_a_drive_without_a_cleaner_is_left_to_nova(self):
        self.cleaner_command = lambda host: ""
        (drive,) = self.add_host()
        self.assertIn("0000:81:00.0 is unmanaged", self.stdlog.logger.output)
        server = self.boot()
        self.delete(server)
        self.assert_kept(drive, server)

        drive.path.write_bytes(b"")  # the operator's own workflow
        self.set_inventory(drive, reserved=0)
        self.periodic()

        self.assertEqual([drive], self.drives_of(self.boot()))


class HoldTest(cloud.JudgedCloud):
    def setUp(self):
        super().setUp()
        (self.drive,) = self.add_host()

    def test_a_hold_set_on_a_running_server_keeps_its_data(self):
        server = self.boot()
        self.ask("hold", self.drive, "--reason", "subpoena")
        self.delete(server)
        self.wait_for(self.drive, "held", waiting_for="subpoena")
        self.run_command("device", "release", "--all")
        self.restart()
        self.assert_kept(self.drive, server)

        self.ask("release", self.drive)

        self.assert_comes_back(self.drive)

    def test_a_reservation_by_someone_else_is_a_hold(self):
        self.set_inventory(self.drive, reserved=1)
        self.flags(group="compute", resource_provider_association_refresh=1)
        self.wait_until(
            lambda: self.periodic() or self.record(self.drive).hold, "the hold"
        )
        self.settle()
        self.assertEqual((1, 0), (self.reserved(self.drive), self.drive.erasures))

        self.ask("release", self.drive, "--trust", "--reason", "new firmware only")

        self.assert_comes_back(self.drive, erasures=0)
        self.assertIn("new firmware only", self.ask("history", self.drive))

    def test_a_hold_in_placement_is_read_before_the_erase(self):
        server = self.boot()
        self.run_command("pause")
        self.delete(server)
        self.wait_for(self.drive, "dirty", waiting_for="paused")
        wanted = [*self.traits(self.drive), traits.HOLD_REQUESTED]
        self._create_trait(traits.HOLD_REQUESTED)
        self._set_provider_traits(self.provider(self.drive), wanted)

        self.run_command("resume")

        self.wait_for(self.drive, "held")
        self.assert_kept(self.drive, server)
        of_state = {traits.HELD, traits.QUARANTINED, traits.HOLD_REQUESTED}
        self.assertEqual({traits.HELD}, self.traits(self.drive) & of_state)

    def test_drives_used_while_the_plugin_was_off(self):
        self.restart(driver=cloud.STOCK)
        server = self.boot()
        self.delete(server)
        self.restart()
        self.wait_for(self.drive, "held")
        self.assert_kept(self.drive, server)
        self.ask("release", self.drive)
        self.assert_comes_back(self.drive)

        self.restart(driver=cloud.STOCK)
        self.delete(self.boot())
        self.set_inventory(self.drive, reserved=0)
        self.restart()
        if not old_nova.HAS_ONE_TIME_USE:
            # It was never reserved, so nothing shows that anyone has dealt with it.
            self.wait_for(self.drive, "held")
            self.ask("release", self.drive)
        self.assert_comes_back(self.drive, erasures=2)

        self.restart()
        self.settle()
        self.assert_comes_back(self.drive, erasures=2)


class EraseDelayTest(cloud.JudgedCloud):
    def evacuated(self):
        (drive,) = self.add_host()
        server = self.boot()
        self.add_host("host2")
        self.take_down("host1")
        self.act(server, "evacuate", {})
        self.start("host1")
        self.wait_for(drive, "dirty", waiting_for="86400 s after evacuate")
        self.assert_kept(drive, server)
        return drive, server

    def test_an_evacuated_servers_data_is_kept_until_it_is_deleted(self):
        drive, server = self.evacuated()
        self.delete(server)
        self.assert_comes_back(drive)

    def test_an_operator_can_end_the_delay(self):
        drive, server = self.evacuated()
        self.assertIn("erase_delay", self.ask("clean", drive, "--dry-run"))
        self.assert_kept(drive, server)

        self.assertIn("is clean", self.ask("clean", drive, "--wait"))

        self.assertEqual((None, 0), (drive.tenant, self.reserved(drive)))

    def test_each_cause_has_its_own_delay(self):
        self.flags(group="pcicare", erase_delay=["Shelve: 999", "move:998", "delete:1"])
        self.add_host(drives=3)
        shelved, moved, deleted = self.boot(), self.boot(), self.boot()
        drives = [self.drives_of(server)[0] for server in (shelved, moved, deleted)]

        self.act(shelved, "shelve")
        self.act(self.resize(moved, self.flavor(drives=0)), "confirmResize")
        self.delete(deleted)

        self.wait_for(drives[0], "dirty", waiting_for="999 s after shelve")
        self.wait_for(drives[1], "dirty", waiting_for="998 s after move")
        self.assert_comes_back(drives[2])


class ObserveOnlyTest(cloud.Cloud):
    OPTIONS = {"observe_only": True}

    @old_nova.needs_one_time_use
    def test_it_reports_and_changes_nothing(self):
        (drive,) = self.add_host()
        self.wait_for(drive, "dirty", waiting_for="we would erase it")
        self.assertEqual(0, self.reserved(drive))

        server = self.boot()
        self.take_down("host1")
        self.delete(server)
        self.start("host1")
        self.wait_for(drive, "in-use", waiting_for="we would run nova's clean-up")
        self.undefine(drive)
        self.wait_for(drive, "dirty", waiting_for="we would erase it")
        self.assert_kept(drive, server)
        self.assertEqual(0, drive.erasures)

        self.flags(group="pcicare", observe_only=False)
        self.restart()
        self.assert_comes_back(drive)
