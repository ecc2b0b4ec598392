"""Holds, pauses and the causes of a release outlive the ledger and later events."""

import threading
from unittest import mock

from nova_pcicare.devices import traits
from testbed.embedded import cloud, faults


class LostRecordsTest(cloud.JudgedCloud):
    def setUp(self):
        super().setUp()
        (self.drive,) = self.add_host()
        self.ledger = self.state_dir / "host1.sqlite"

    def published(self, trait):
        self.wait_until(lambda: trait in self.traits(self.drive), trait)

    def assert_stays_an_operators_hold(self, server):
        self.wait_for(self.drive, "held")
        _, out, _ = self.run_command("device", "release", "--all", host=self.drive.host)
        self.assertIn("must be released by name", out)
        self.assert_kept(self.drive, server)

    def test_a_hold_and_a_pause_outlive_a_lost_ledger(self):
        server = self.boot()
        self.ask("hold", self.drive)
        self.run_command("pause")
        self.published(traits.PAUSED)
        self.stop("host1")
        self.ledger.unlink()
        self.start("host1")
        self.delete(server)
        self.assert_stays_an_operators_hold(server)

        self.stop("host1")
        self.ask("release", self.drive)
        self.start("host1")
        self.wait_for(self.drive, "dirty", waiting_for="paused")
        self.run_command("resume")
        self.assert_comes_back(self.drive)

    def test_a_hold_outlives_a_backup_restored_under_the_running_service(self):
        server = self.boot()
        self.settle()
        backup = self.ledger.read_bytes()
        self.ask("hold", self.drive)
        self.published(traits.HELD)

        with self.reconciler().ledger._lock:
            self.ledger.write_bytes(backup)
        self.delete(server)

        self.assert_stays_an_operators_hold(server)

    def test_an_old_ledger_does_not_erase_a_later_tenants_data(self):
        first = self.boot()
        self.settle()
        backup = self.ledger.read_bytes()
        self.delete(first)
        self.assert_comes_back(self.drive)
        second = self.boot()
        self.add_host("host2")
        self.take_down("host1")
        self.act(second, "evacuate", {})
        self.ledger.write_bytes(backup)

        self.start("host1")

        self.wait_for(self.drive, "held", waiting_for="older than the last claim")
        self.assert_kept(self.drive, second)

    def test_a_hold_outlives_the_hosts_name(self):
        server = self.boot()
        self.ask("hold", self.drive)
        self.delete(server)
        self.wait_for(self.drive, "held")

        self.rename("host1", "host1.example.com")

        self.assert_stays_an_operators_hold(server)

    def test_what_we_reserved_for_want_of_a_ledger_is_no_hold(self):
        self.settle()
        good = self.ledger.read_bytes()
        self.ledger.write_bytes(b"junk" * 2000)
        self.published(traits.NO_LEDGER)
        self.stop("host1")
        self.ledger.write_bytes(good)

        self.start("host1")

        self.assert_comes_back(self.drive)
        self.assertNotIn(traits.NO_LEDGER, self.traits(self.drive))

    def test_a_drive_that_changed_tenant_while_the_plugin_was_off_is_held(self):
        first = self.boot()
        self.restart(driver=cloud.STOCK)
        self.delete(first)
        self.drive.path.write_bytes(b"")  # the operator's own workflow
        self.set_inventory(self.drive, reserved=0)
        self.restart(driver=cloud.STOCK)
        second = self.boot()
        self.add_host("host2")
        self.take_down("host1")
        self.act(second, "evacuate", {})
        self.start("host1", cloud.STOCK)

        self.restart()

        self.wait_for(self.drive, "held", waiting_for="the plugin was off")
        self.assert_kept(self.drive, second)


class CauseTest(cloud.JudgedCloud):
    def test_an_evacuated_drive_keeps_its_delay_when_its_server_moves_back(self):
        self.add_host(drives=2)
        server = self.boot()
        (old,) = self.drives_of(server)
        self.add_host("host2")
        self._force_down("host1", True)
        self.act(server, "evacuate", {})
        self.end_partition("host1")
        self.periodic()

        self.act(self.migrate(server, "host1"), "confirmResize", expect="ACTIVE")

        self.wait_for(old, "dirty", waiting_for="86400 s after evacuate")
        self.assert_kept(old, server)

    def test_an_evacuation_from_the_hosts_former_name_keeps_its_delay(self):
        (drive,) = self.add_host()
        server = self.boot()
        self.add_host("host2")
        self.take_down("host1")
        self.act(server, "evacuate", {})

        self.undefine(drive)
        self.computes["host1"], self.down = mock.Mock(), set()
        self.rename("host1", "host1.example.com")

        self.wait_for(drive, "held", waiting_for="no longer have the records")
        self.assertEqual("evacuate", self.shown(drive)["cause"])
        self.assert_kept(drive, server)

    def test_only_a_build_whose_guest_ran_owes_a_delay(self):
        self.flags(group="pcicare", erase_delay=["delete:999"])
        (drive,) = self.add_host()
        with faults.spawn_fails():
            self.boot(expect="ERROR")
        self.assert_comes_back(drive)

        self.delete(self.boot())

        self.wait_for(drive, "dirty", waiting_for="999 s after delete")

    def migration_that_died(self, driver):
        (source,) = self.add_host()
        server = self.boot()
        (destination,) = self.add_host("host2")
        with faults.migration_dies(reached := threading.Event()):
            self.api.post_server_action(server["id"], {"migrate": None})
            self.wait_until(reached.is_set, "the migration to begin")
        self.restart(driver=driver)
        return server, source, destination

    def test_a_migration_that_died_is_ended_when_its_source_restarts(self):
        server, source, destination = self.migration_that_died(cloud.PLUGIN)

        self.assert_comes_back(destination)
        self.assert_kept(source, server)
        self.assertEqual(["error"], [one["status"] for one in self.migrations(server)])

    def test_one_that_stock_nova_leaves_is_named_with_its_cure(self):
        server, source, destination = self.migration_that_died(cloud.STOCK)
        (migration,) = self.migrations(server)

        provider = self.provider(destination)
        cure = f"allocation unset --provider {provider} {server['id']}"
        self.wait_for(destination, "in-use", waiting_for=cure)
        self.assertIn(migration["uuid"], self.shown(destination)["waiting_for"])

        url = f"/allocations/{server['id']}"
        allocations = self.placement.get(url, version="1.28").body
        del allocations["allocations"][provider]
        self.placement.put(url, allocations, version="1.28")
        self.assert_comes_back(destination)
        self.assertEqual(server["id"], source.tenant)


class OtherCellTest(cloud.JudgedCloud):
    NUMBER_OF_CELLS = 2

    def setUp(self):
        super().setUp()
        self.flags(group="pcicare", erase_delay=["move:999"])
        self.flags(allow_resize_to_same_host=False)
        self.policy.set_rules({"compute:servers:resize:cross_cell": "@"}, False)
        (self.drive,) = self.add_host()
        self.server = self.boot()
        self.add_hardware("host2", drives=1)
        self.start("host2", cell="cell2")

    def move(self):
        # Nova cannot claim a PCI device in another cell.
        flavor = {"flavorRef": self.flavor(drives=0)}
        self.api.post_server_action(self.server["id"], {"resize": flavor})
        self._wait_for_state_change(self.server, "VERIFY_RESIZE")
        self.api.post_server_action(self.server["id"], {"confirmResize": None})
        self._wait_for_state_change(self.server, "ACTIVE")

    def test_a_server_that_keeps_its_data_stays_in_its_cell(self):
        wish = {"metadata": {"pcicare:data": "keep"}}
        self.api.api_post(f"/servers/{self.server['id']}/metadata", wish)
        self.disable("host1")

        self.resize(self.server, self.flavor(drives=0), expect="ACTIVE")

        self.assertEqual("host2", self.migrations(self.server)[0]["dest_compute"])
        self.assertTrue(self.judge.domains_on(self.drive)[0].isActive())
        self.assert_kept(self.drive, self.server)

    def test_a_server_in_another_cell_does_not_pass_for_deleted(self):
        self.move()
        self.wait_for(self.drive, "dirty", waiting_for="erase_delay")
        self.restart()
        self.assert_kept(self.drive, self.server)

        self.api.delete_server(self.server["id"])

        self.assert_comes_back(self.drive)

    def test_the_longest_delay_applies_if_the_host_missed_the_move(self):
        with mock.patch.object(self.reconciler(), "run_pass"):
            self.move()
            self.wait_until(lambda: not self.used(self.drive), "the confirm")

        self.wait_for(self.drive, "dirty", "86400 s after a release of unknown cause")
