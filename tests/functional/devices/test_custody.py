"""A claim is on a slot, and data is on a drive. Stock nova knows only slots."""

import json
from unittest import mock

from testbed.embedded import cloud, drives

SPARE_SLOT = "0000:81:07.0"
LEAKED = "0d0e0a0d-0000-4000-8000-000000000001"


class Bays(cloud.Cloud):
    READABLE = True
    READER = drives.CountingReader
    OPTIONS = {}

    def add_clean_host(self, count):
        added = self.add_host(drives=count)
        for drive in added if self.DRIVER == cloud.PLUGIN else ():
            self.assert_comes_back(drive)
        return added

    def stopped_server(self):
        server = self.boot()
        (drive,) = self.drives_of(server)
        self.act(server, "os-stop", expect="SHUTOFF")
        return server, drive

    def backups(self):
        drive = self.judge.spare("host1")
        drive.write("backups".ljust(36))
        return drive

    def over_a_reboot(self, slots):
        self.power_off()
        self.arrange(slots)
        self.start("host1")

    def refusal(self, server, action="os-start", status="SHUTOFF"):
        self.stdlog.delete_stored_logs()
        self.act(server, action, expect=status)
        (line,) = [
            line
            for line in self.stdlog.logger.output.splitlines()
            if "Refused to start" in line
        ]
        return line


class StockTest(Bays):
    DRIVER = cloud.STOCK

    def test_a_server_runs_on_another_tenants_data_after_a_swap(self):
        self.add_clean_host(2)
        (alice, hers), (_, his) = self.stopped_server(), self.stopped_server()
        self.over_a_reboot({hers: his.address, his: hers.address})

        self.act(alice, "os-start", expect="ACTIVE")

        self.assertEqual(1, len(self.judge.dirty_handovers))


class MovedDrivesTest(Bays, cloud.JudgedCloud):
    def test_no_way_of_starting_a_guest_passes_the_check(self):
        self.flags(resume_guests_state_on_host_boot=True)
        self.add_clean_host(3)
        suspended, rebooted, resumed = servers = [self.boot() for _ in range(3)]
        own = [self.drives_of(server)[0] for server in servers]
        self.act(suspended, "suspend", expect="SUSPENDED")
        self.arrange(dict.fromkeys(own))
        self.arrange({self.backups(): drive.home for drive in own})

        self.refusal(suspended, "resume", status="SUSPENDED")
        self.act(rebooted, "reboot", {"type": "SOFT"}, expect="ERROR")
        self.stop("host1")
        self.judge.connections["host1"].lookupByUUIDString(resumed["id"]).destroy()
        self.start("host1")
        self.rested(resumed, expect="ERROR")

        self.arrange(dict.fromkeys(self.judge.on("host1")))
        self.arrange({drive: drive.home for drive in own})
        self.act(suspended, "resume", expect="ACTIVE")

    def test_the_hosts_own_drive_in_a_deleted_servers_slot_is_held(self):
        self.add_clean_host(1)
        server, drive = self.stopped_server()
        backups = self.backups()
        self.over_a_reboot({drive: None, backups: drive.address})

        self.delete(server)

        self.wait_for(backups, "held", waiting_for="unknown, and contains data")
        self.assertEqual(0, backups.erasures)
        self.assertNotIn(
            server["id"], self.ask("history", backups, "-c", "server_uuid")
        )
        _, history, _ = self.run_command("device", "history", drive.serial)
        self.assertIn("has left this address", history)
        self.assertEqual(
            1, self.run_command("device", "certificate", backups.address)[0]
        )

    def test_a_replacement_is_erased_first_and_the_old_drive_is_kept(self):
        self.add_clean_host(1)
        server, old = self.stopped_server()
        self.arrange({old: None})
        self.assertIn("not found on this host", self.refusal(server))
        new = self.backups()
        self.arrange({new: old.home})
        self.wait_until(lambda: self.record(new).slot.other_claim, "the new drive")
        new.is_replacement = True

        self.ask("replace", new)
        self.wait_for(new, "held")  # nobody had seen that it has data
        self.ask("replace", new)

        self.wait_for(new, "in-use")
        self.assertEqual((None, 1), (new.tenant, new.erasures))
        self.act(server, "os-start", expect="ACTIVE")
        self.over_a_reboot({old: SPARE_SLOT})
        self.wait_for(old, "held", waiting_for="it was replaced")
        self.assertEqual("replace", self.shown(old)["cause"])
        self.assert_kept(old, server)

    def test_a_leaked_allocation_on_an_absent_drive_is_named(self):
        pulled, other = self.add_host("leaky", drives=2)
        self.assert_comes_back(pulled)
        self.assert_comes_back(other)
        held = {self.provider(pulled): {"resources": {"CUSTOM_DRIVE": 1}}}
        body = {"allocations": held, "project_id": "p", "user_id": "u"}
        self.placement.put(f"/allocations/{LEAKED}", body, version="1.12")
        self.power_off("leaky")
        self.arrange({pulled: SPARE_SLOT})
        self.start("leaky")
        # Nova keeps the provider until it has forgotten the device.
        self.restart("leaky")

        self.ask("clean", other)
        self.wait_for(other, "dirty", waiting_for=f"allocation of {LEAKED} on absent")
        self.placement.delete(f"/allocations/{LEAKED}")
        self.assert_comes_back(other, erasures=2)

    def test_a_clean_drive_is_withdrawn_while_it_is_gone(self):
        (drive,) = self.add_clean_host(1)
        slot = mock.Mock(host="host1", address=drive.address)

        self.arrange({drive: None})
        self.wait_until(lambda: self.reserved(slot), "it to be withdrawn")
        self.arrange({drive: slot.address})
        self.assert_comes_back(drive, erasures=1)  # by its seal

        blank = self.judge.spare("host1")
        self.arrange({drive: None, blank: slot.address})
        self.assert_comes_back(blank)

    def test_a_swap_is_seen_even_if_the_ledger_is_lost_with_it(self):
        self.add_clean_host(2)
        (alice, hers), (_, his) = self.stopped_server(), self.stopped_server()
        self.power_off()
        self.swap(hers, his)
        (self.state_dir / "host1.sqlite").unlink()
        self.start("host1")

        self.act(alice, "os-start", expect="ACTIVE")

        self.assertEqual([hers], self.drives_of(alice))

    def test_equal_serial_numbers(self):
        for index in range(2):
            self.judge.add("host1", f"0000:81:0{index}.0").serial = "0123456789"
        self.add_clean_host(2)
        (alice, hers), (bob, his) = self.stopped_server(), self.stopped_server()
        self.delete(bob)
        self.assert_comes_back(his, erasures=2)
        certificate = json.loads(self.ask("certificate", hers, "-f", "json"))
        self.assertEqual(hers.address, certificate["address"])
        self.restart()
        self.act(self.act(alice, "os-start", expect="ACTIVE"), "os-stop")

        self.over_a_reboot({})

        self.assertIn("several drives have its serial", self.refusal(alice))
        self.wait_for(his, "clean", waiting_for="device confirm")
        self.ask("confirm", hers, "--reason", "nobody opened the chassis")
        self.act(alice, "os-start", expect="ACTIVE")


class UnknownDrivesTest(Bays, cloud.JudgedCloud):
    def start_with_data(self, **options):
        self.flags(group="pcicare", **options)
        self.judge.add("host1", "0000:81:00.0").write("backups".ljust(36))
        return self.add_host()[0]

    def test_raw_data_is_held_even_where_new_drives_are_trusted(self):
        drive = self.start_with_data(clean_new_devices=False)
        self.wait_for(drive, "held", waiting_for="contains data")

    def test_an_option_has_it_erased(self):
        self.assert_comes_back(self.start_with_data(hold_unknown_drives=" Signature"))

    def test_the_dry_run_says_what_would_happen_to_each(self):
        self.judge.add("host1", "0000:81:00.0").write("backups".ljust(36))
        self.flags(group="pcicare", observe_only=True)
        used, blank = self.add_host(drives=2)

        self.wait_for(used, "dirty", waiting_for="hold it: it is unknown, and contains")
        self.wait_for(blank, "dirty", waiting_for="by command (level unknown)")
        self.assertEqual((0, 0), (self.reserved(used), blank.erasures))

        blank.write("since the dry run".ljust(36))
        self.flags(group="pcicare", observe_only=False)
        self.restart()
        self.wait_for(blank, "held")
