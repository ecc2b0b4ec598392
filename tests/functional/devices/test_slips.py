"""No command destroys data that its operator did not mean to give up."""

from testbed.embedded import fleet

TIME = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ"


class SlipsTest(fleet.FleetCloud):
    READABLE = True
    OPTIONS = {"clean_new_devices": False, "erase_delay": ["delete:3600"]}

    def released(self, drives=1):
        added = self.add_host(drives=drives)
        self.delete(server := self.boot(flavor=self.flavor(drives)))
        for drive in added:
            self.wait_for(drive, "dirty", "erase_delay")
        return server, *added

    def declined(self, *words):
        said = self.operate("device", *words, status=1, stdin=fleet.Terminal("no\n"))
        self.assertIn("Type yes", said)
        return said

    def test_a_hold_on_request_ends_only_on_purpose(self):
        server, drive = self.released()
        self.ask("hold", drive, "--reason", "LEGAL HOLD")
        self.operate("device", "hold", "--state=held", "--reason=firmware", "--yes")

        for verb in ("retire", "clean"):
            said = self.operate("device", verb, drive.serial, status=1)
            self.assertIn("LEGAL HOLD", said)
        for verb in ("release", "unhold", "give-back"):
            said = self.declined(verb, drive.serial)
            self.assertRegex(said, "(?s)ERASES 1 drive.*ON HOLD: LEGAL HOLD; firmware")
        self.operate("device", "release", "--state", "held", "--yes")
        self.operate("device", "release", "--held-for", "firmware", "--yes", status=1)
        self.wait_for(drive, "held")

        self.ask("unhold", drive)
        self.wait_for(drive, "dirty", "erase_delay")
        self.assert_kept(drive, server)

    def test_release_does_not_choose_between_two_meanings(self):
        (drive,) = self.add_host()
        server = self.boot()
        self.ask("retire", drive)
        self.ask("hold", drive)
        release = "device", "release", drive.serial

        self.assertRegex(self.operate(*release, status=1), "unhold.*unretire")
        self.delete(server)
        self.wait_for(drive, "held")
        self.assertRegex(self.operate(*release, status=1), "ERASED.*unretire")
        self.ask("unretire", drive)
        self.assert_kept(drive, server)

        self.assertIn("This ERASES 1 drive", self.on_controller(*release)[2])
        self.assert_comes_back(drive)

    def test_a_slots_name_is_not_taken_for_the_drive_that_left_it(self):
        server, gone, other = self.released(2)
        slot, provider = gone.address, self.provider(gone)
        self.ask("hold", gone)
        stranger = self.judge.spare("host1")
        stranger.write("another's data")
        self.arrange({gone: None, stranger: slot})
        self.wait_until(lambda: self.record(stranger).serial != gone.serial, "a change")
        self.wait_for(stranger, "held")

        for words in (
            ["retire", slot, "--as", "destroyed"],
            ["retire", provider, "--as", "destroyed"],
            ["retire", server["id"], "--as", "destroyed"],
            ["release", slot],
        ):
            said = self.operate("device", *words, "--host", "host1", status=1)
            self.assertIn("Give the serial number", said)
        self.assertIn(
            "ON HOLD: it is unknown", self.declined("retire", stranger.serial)
        )
        self.assert_kept(other, server)
        self.assertEqual(0, stranger.erasures)

    def test_a_serial_number_that_two_hosts_have_erases_on_neither(self):
        server, drive = self.released()
        self.add_hardware("host2", 1)[0].serial = drive.serial
        self.start("host2")
        self.settle("host2")

        said = self.operate("device", "clean", drive.serial, status=1)

        self.assertIn("several hosts: host1, host2", said)
        self.assert_kept(drive, server)

    def test_a_hold_says_what_it_came_too_late_for(self):
        server, failing, erased = self.released(2)
        hold = "device", "hold", server["id"]
        failing.fail()
        self.ask("clean", failing)
        self.ask("clean", erased, "--wait")
        self.wait_until(lambda: self.record(failing).attempt.failure, "its failure")

        said = self.operate(*hold)
        self.assertRegex(said, f"{failing.address} has lost .* had begun at {TIME}")
        self.assertRegex(said, f"{erased.serial}, was erased at {TIME}")

        failing.fail(False)
        self.ask("unhold", failing)
        self.ask("retire", failing)
        self.wait_for(failing, "clean")
        self.boot()
        self.assertIn("Too late", self.operate(*hold, status=1))
        self.assertRegex(self.ask("hold", failing), f"was erased at {TIME}")

    def test_replace_by_server_names_the_slot_that_the_server_claims(self):
        (drive,) = self.add_host()
        server, slot = self.boot(), drive.address
        self.add_host("host2")
        replace = "device", "replace", server["id"]
        self.act(server, "os-stop", expect="SHUTOFF")
        self.assertIn("is not missing a drive", self.operate(*replace, status=1))
        spare = self.judge.spare("host1")
        spare.is_replacement = True
        self.arrange({drive: None, spare: slot})
        self.wait_until(lambda: self.record(spare).serial == spare.serial, "its serial")

        self.assertIn(f"{slot} is dirty: to replace", self.operate(*replace))

        self.wait_for(spare, "in-use")
