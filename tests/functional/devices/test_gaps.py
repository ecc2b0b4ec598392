"""After a gap in custody, contents are unknown unless evidence shows otherwise."""

from unittest import mock

from nova_pcicare.cleaners import registry
from nova_pcicare.devices import left_requests, traits
from nova_pcicare.devices.commands import other_hosts
from testbed.embedded import cloud, drives, fleet

SPARE_SLOT = "0000:81:07.0"
BORROWER = "a database elsewhere".ljust(36)


class Site(fleet.FleetCloud):
    """Default settings."""

    READABLE = True
    OPTIONS = {}

    def stopped_server(self, host="host1"):
        server = self.boot(host)
        (drive,) = self.drives_of(server)
        self.act(server, "os-stop", expect="SHUTOFF")
        return server, drive

    def switch_off(self):
        self.power_off()
        self._force_down("host1", True)

    def pull(self, drive):
        slot = mock.Mock(host=drive.host, address=drive.address)
        self.arrange({drive: None})
        self.wait_until(lambda: not self.record(slot).present, "it to be missed")
        return slot.address

    def departed(self):
        rows = self.rows("device", "list", "--state", "departed")
        return [row["serial"] for row in rows]


class SealsTest(Site):
    READER = drives.CountingReader

    def test_a_reboot_reads_and_erases_only_the_drive_that_was_borrowed(self):
        borrowed, *others = self.add_host(drives=3)
        self.power_off()
        borrowed.write(BORROWER)
        for drive in (borrowed, *others):
            drive.vfio = True

        scanned = []

        def find_data(reader, job, real=self.READER.find_data):
            scanned.append(job.device.address)
            return real(reader, job)

        with mock.patch.object(drives.FileReader, "find_data", find_data):
            self.start("host1")
            self.wait_for(borrowed, "held")
            self.settle()

        self.assertEqual([borrowed.address], scanned)
        self.assertEqual((BORROWER, 1), (borrowed.tenant, self.reserved(borrowed)))
        for drive in others:
            self.assert_comes_back(drive, erasures=1)
            self.assertTrue(self.shown(drive)["sealed"])

    def test_a_write_on_the_host_while_the_service_was_down_is_noticed(self):
        (drive,) = self.add_host()
        self.stop("host1")
        drive.write(BORROWER)
        self.start("host1")

        self.wait_for(drive, "held")
        self.assertEqual("unknown", self.shown(drive)["contents"])

    def test_a_write_on_the_host_to_a_drive_on_offer_reaches_no_tenant(self):
        (drive,) = self.add_host()
        drive.write(BORROWER)

        self.boot(expect="ERROR")

        self.wait_for(drive, "held")
        self.assertEqual(BORROWER, drive.tenant)

    def test_a_servers_drive_that_was_written_elsewhere_needs_a_confirmation(self):
        self.add_host(drives=3)
        (alice, hers), (bob, _) = self.stopped_server(), self.stopped_server()
        running = self.boot()
        self.power_off()
        hers.write(BORROWER)
        self.start("host1")

        self.act(alice, "os-start", expect="SHUTOFF")
        self.act(bob, "os-start", expect="ACTIVE")
        self.act(running, "reboot", {"type": "HARD"}, expect="ACTIVE")

        self.wait_for(hers, "in-use", waiting_for="its counters show writes")
        hers.write(alice["id"])
        self.operate("device", "confirm", hers.serial, "--reason", "we restored it")
        self.act(alice, "os-start", expect="ACTIVE")

    def test_a_drive_that_was_out_starts_by_its_seal_and_not_without_one(self):
        self.add_host(drives=2)
        stopped, sealed = self.stopped_server()
        running = self.boot()
        (unsealed,) = self.drives_of(running)

        for drive in (sealed, unsealed):
            self.arrange({drive: self.pull(drive)})

        self.act(stopped, "os-start", expect="ACTIVE")
        self.act(running, "reboot", {"type": "HARD"}, expect="ERROR")
        self.wait_for(unsealed, "in-use", waiting_for="device confirm")


class WithoutSealsTest(Site):
    def test_after_a_reboot_an_idle_drive_is_inspected_and_erased_again(self):
        borrowed, untouched = self.add_host(drives=2)
        self.power_off()
        borrowed.write(BORROWER)
        self.start("host1")

        self.wait_for(borrowed, "held", waiting_for="contains data")
        self.assert_comes_back(untouched, erasures=2)

    def test_a_reinstalled_host_with_an_old_ledger_keeps_an_evacuated_drive(self):
        (drive,) = self.add_host()
        first = self.boot()
        self.settle()
        ledger = self.state_dir / "host1.sqlite"
        last_night = ledger.read_bytes()
        self.delete(first)
        self.assert_comes_back(drive, erasures=2)
        second = self.boot()
        self.add_host("host2")
        self.switch_off()
        self.act(second, "evacuate", {}, expect="ACTIVE")

        self.reinstall("host1")
        ledger.write_bytes(last_night)
        self.start("host1")

        self.wait_for(drive, "held", waiting_for="no longer have the records")
        self.assert_kept(drive, second)
        said = self.operate("device", "give-back", drive.serial, status=1)
        self.assertIn("not known to hold just what its last server left", said)

    def test_a_drive_that_was_retired_as_moved_is_not_erased_unseen(self):
        self.add_host()
        server, drive = self.stopped_server()
        address = self.pull(drive)
        self.delete(server)
        self.operate("device", "retire", drive.serial, "--as", "moved")

        drive.write(BORROWER)
        self.arrange({drive: address})

        self.wait_for(drive, "held", waiting_for="contains data")


class ConvertedHostTest(Site):
    def setUp(self):
        super().setUp()
        self.drives = self.add_host(drives=2, driver=cloud.STOCK)
        self.servers = [self.boot(), self.boot()]
        self.hers, self.his = (self.drives_of(server)[0] for server in self.servers)
        self.hers.vfio = self.his.vfio = True
        self.patch(registry.Registry, "pcie_serial", self.pcie_serial)
        self.restart()
        self.wait_for(self.hers, "in-use")

    def pcie_serial(self, device):
        return f"PCIe {self.judge.drives['host1', device.address].serial}"

    def test_a_swap_before_any_stop_shows_in_the_pcie_serial_numbers(self):
        self.settle()
        self.power_off()
        self.swap(self.hers, self.his)
        self.start("host1")

        self.act(self.servers[0], "reboot", {"type": "HARD"}, expect="ERROR")

        self.wait_for(self.hers, "in-use", waiting_for="device confirm")
        self.assertEqual(self.servers[0]["id"], self.shown(self.hers)["server_uuid"])

    def test_a_stop_names_the_drive_and_its_server_then_follows_it(self):
        for server in self.servers:
            self.act(server, "os-stop", expect="SHUTOFF")
        self.power_off()
        self.swap(self.hers, self.his)
        self.start("host1")

        self.act(self.servers[0], "os-start", expect="ACTIVE")

        self.assertEqual([self.hers], self.drives_of(self.servers[0]))

    def test_a_power_cut_keeps_no_server_from_starting(self):
        self.power_off()
        self.start("host1")
        for server in self.servers:
            self.act(server, "reboot", {"type": "HARD"}, expect="ACTIVE")

    def test_a_renumbering_before_any_stop_needs_a_confirmation(self):
        first, second = self.drives
        owner = self.servers[second is self.his]
        self.power_off()
        self.arrange({first: second.address, second: SPARE_SLOT})
        self.start("host1")

        self.act(owner, "reboot", {"type": "HARD"}, expect="ERROR")


class DecisionsTest(Site):
    def left_in_placement(self):
        found = self.placement.get("/traits", version="1.29").body["traits"]
        return left_requests.among(found)

    def test_a_hold_for_a_down_host_outlasts_a_missed_boot_and_a_new_address(self):
        (drive,) = self.add_host()
        server = self.boot()
        self.switch_off()
        self.operate("device", "hold", server["id"], "--reason", "court order \xa77")
        self.delete(server)
        self.undefine(drive)
        self.assertEqual(1, len(self.left_in_placement()))

        self.arrange({drive: None})
        self.start("host1")
        self.power_off()
        self.arrange({drive: SPARE_SLOT})
        self.start("host1")

        self.wait_for(drive, "held", waiting_for="court order \xa77")
        self.assert_kept(drive, server)
        self.assertEqual([], self.left_in_placement())

    def test_a_pause_for_a_down_host_outlasts_a_new_address(self):
        (drive,) = self.add_host()
        server = self.boot()
        self.switch_off()
        self.delete(server)
        self.operate("pause", "--host", "host1", "--reason", "new mainboard")

        self.arrange({drive: SPARE_SLOT})
        self.start("host1")

        self.wait_until(lambda: traits.PAUSED in self.traits(drive), "the pause")
        self.assert_kept(drive, server)

    def test_a_hold_by_server_covers_its_departed_drive(self):
        self.add_host(drives=2)
        server = self.boot(flavor=self.flavor(2))
        self.act(server, "os-stop")
        away, spare = self.drives_of(server)[0], self.judge.spare("host1")
        self.arrange({away: None, spare: away.address})
        self.wait_until(lambda: self.departed() == [away.serial], "it to be listed")

        self.operate("device", "hold", server["id"], "--reason", "court order")

        self.assertEqual(
            "court order", self.rows("device", "show", away.serial)["hold"]
        )

    def test_a_hold_under_observe_only_says_that_it_protects_nothing(self):
        self.flags(group="pcicare", observe_only=True)
        (drive,) = self.add_host()
        self.wait_for(drive, "dirty")
        self.assertIn("protects nothing", self.operate("device", "hold", drive.serial))

    def test_retiring_by_address_erases_no_other_drive(self):
        self.add_host()
        server, drive = self.stopped_server()
        address, evidence = self.pull(drive), self.judge.spare("host1")
        self.delete(server)
        evidence.write(BORROWER)
        self.arrange({evidence: address})
        self.wait_for(evidence, "held")

        by_address = "device", "retire", address, "--host", "host1"
        self.assertIn(drive.serial, self.operate(*by_address, status=1))
        self.ask("hold", evidence, "--reason", "court order")
        said = self.operate("device", "retire", evidence.serial, status=1)
        self.assertIn("court order", said)


class BetweenHostsTest(Site):
    def carried_to_host2(self, drive):
        (its_own,) = self.add_host("host2")
        address = its_own.address
        self.arrange({its_own: None})
        self.carry(drive, "host2", address)
        self.wait_for(drive, "held")

    def held_and_carried(self):
        (drive,) = self.add_host()
        server = self.boot()
        self.ask("hold", drive, "--reason", "court order")
        self.delete(server)
        self.wait_for(drive, "held")
        self.carried_to_host2(drive)
        return server, drive

    def test_a_drive_that_its_former_host_holds_is_spared(self):
        server, drive = self.held_and_carried()
        release = "device", "release", "--all", "--host", "host2"

        self.assertIn("on hold there: court order", self.operate(*release))
        self.assert_kept(drive, server)

        self.wait_until(self.departed, "it to be missed")
        self.operate("device", "retire", drive.serial, "--as=moved", "--host=host1")
        self.assertIn("on hold there: court order", self.operate(*release))
        self.operate("device", "unhold", drive.serial, "--host=host1")
        self.operate(*release)
        self.assert_comes_back(drive, erasures=2)

    def test_the_drive_of_a_living_server_is_spared_while_its_host_is_down(self):
        self.add_host()
        server, drive = self.stopped_server()
        self.periodic()
        self.switch_off()
        self.carried_to_host2(drive)

        said = self.operate("device", "release", drive.serial, status=1)

        self.assertIn(f"server {server['id']} has it there", said)
        self.assert_kept(drive, server)

    def test_a_hold_that_was_left_for_a_dead_host_spares_its_drive(self):
        self.add_host()
        _, drive = self.stopped_server()
        self.periodic()
        self.switch_off()
        self.operate("device", "hold", drive.serial)
        self.carried_to_host2(drive)

        # As once nova has freed the device.
        with mock.patch.object(other_hosts, "_last_claim") as note:
            note.return_value = "a server that has left", drive.serial
            said = self.operate("device", "release", drive.serial, status=1)
        self.assertIn("a hold on it was left in placement", said)
        self.dead_cells.add("cell1")
        impatient = "--host", "host2", "--reply-timeout", "3"
        said = self.operate("device", "release", drive.serial, *impatient, status=1)
        self.assertIn("neither that host nor its cell answers", said)

    def test_no_request_erases_a_drive_that_another_host_holds(self):
        server, drive = self.held_and_carried()

        def refused(*words):
            said = self.operate(*words, "--host", "host2", status=1)
            self.assertIn("on hold there: court order", said)

        for verb in ("release", "unhold", "retire"):
            refused("device", verb, drive.serial)
        refused("device", "release", drive.serial, drive.address)
        refused("device", "qualify", drive.serial, "--confirm", drive.serial)
        self.operate("device", "release", "--state", "held", "--host", "host2", "--yes")
        self.operate("device", "relearn", drive.serial)
        self.assert_kept(drive, server)

        self.operate("pause", "--host", "host2")
        self.ask("release", drive)
        refused("device", "clean", drive.serial)
        refused("resume")
        self.assert_kept(drive, server)

    def test_a_drive_that_another_host_gives_to_a_server_replaces_none(self):
        self.add_host()
        server, drive = self.stopped_server()
        self.add_host("host2")
        other, dead = self.stopped_server("host2")
        address = self.pull(dead)
        self.carry(drive, "host2", address)
        self.wait_until(lambda: self.record(drive).serial == drive.serial, "its serial")

        said = self.operate("device", "replace", other["id"], status=1)

        self.assertIn(f"server {server['id']} has it there", said)
        self.assert_kept(drive, server)


class LeftWithDataTest(Site):
    def test_a_drive_of_unknown_data_is_listed_and_a_clean_one_is_not(self):
        clean, other = self.add_host(drives=2)
        stranger = self.judge.spare("host1")
        stranger.write(BORROWER)
        stranger.fail()
        self.arrange({other: None, stranger: other.address})
        self.wait_for(stranger, "held")
        self.ask("release", stranger)

        self.pull(stranger)
        self.pull(clean)

        self.assertEqual([stranger.serial], self.departed())
