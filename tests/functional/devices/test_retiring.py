"""Never forgotten: a drive that leaves with data stays on the books."""

from testbed.embedded import drives, fleet


class RetiringTest(fleet.FleetCloud):
    READABLE = True
    READER = drives.CountingReader
    OPTIONS = {"erase_delay": ["delete:3600"]}

    def setUp(self):
        super().setUp()
        self.metrics = self.state_dir / "pcicare.prom"
        self.flags(group="pcicare", metrics_file=str(self.metrics))
        (self.drive,) = self.add_host()
        self.slot = self.drive.address
        self.assert_comes_back(self.drive)

    def wait_for_departed(self, *serials):
        def shown():
            rows = self.rows("device", "list", "--state", "departed")
            gauge = f"nova_pcicare_departed_drives {len(serials)}.0"
            listed = tuple(row["serial"] for row in rows)
            return listed == serials and gauge in self.metrics.read_text()

        self.wait_until(shown, f"{serials} to be listed and counted")

    def test_a_pulled_drive_is_listed_until_it_is_accounted_for(self):
        self.delete(self.boot())
        self.wait_for(self.drive, "dirty")
        self.arrange({self.drive: None})
        self.wait_for_departed(self.drive.serial)

        spare = self.judge.spare("host1")
        self.arrange({spare: self.slot})
        self.assert_comes_back(spare)
        self.restart()
        self.wait_for_departed(self.drive.serial)

        retire = "device", "retire", self.drive.serial
        self.assertIn("Say what became of it", self.operate(*retire, status=1))
        self.assertIn("NOT erased", self.operate(*retire, "--as", "Destroyed"))
        self.wait_for_departed()
        shown = self.rows("device", "show", self.drive.serial)
        self.assertEqual(("retired", "destroyed"), (shown["state"], shown["retired"]))

    def test_a_working_drive_is_erased_withdrawn_and_replaced(self):
        server = self.boot()
        self.operate("device", "retire", self.drive.serial, "--reason", "worn")
        self.assert_kept(self.drive, server)
        self.delete(server)
        self.wait_for(self.drive, "dirty")
        self.operate("device", "clean", self.drive.serial, "--wait")

        self.wait_for(self.drive, "clean", "its removal")
        self.restart()
        self.settle()
        self.assertEqual((None, 1), (self.drive.tenant, self.reserved(self.drive)))
        self.assertEqual(["retired"], [r["state"] for r in self.fleet_rows()])
        self.boot(expect="ERROR")

        spare = self.judge.spare("host1")
        self.arrange({self.drive: None, spare: self.slot})
        self.assert_comes_back(spare)
        self.wait_for_departed()

    def test_a_drive_that_is_pulled_before_its_last_erase_is_not_forgotten(self):
        self.delete(self.boot())
        self.operate("pause", "--all-hosts")
        self.operate("device", "retire", self.drive.serial)
        self.arrange({self.drive: None})
        self.wait_for_departed(self.drive.serial)

    def test_a_lost_drive_that_turns_up_is_erased_and_stays_withdrawn(self):
        self.delete(self.boot())
        self.wait_for(self.drive, "dirty")
        self.wait_until(lambda: self.shown(self.drive)["sealed"], "its seal")
        self.arrange({self.drive: None})
        self.wait_for_departed(self.drive.serial)
        self.operate("device", "retire", self.drive.serial, "--as", "lost")

        self.arrange({self.drive: self.slot})
        self.wait_for(self.drive, "dirty", "erase_delay")
        self.assertEqual("dirty", self.shown(self.drive)["state"])
        self.ask("clean", self.drive)
        self.wait_for(self.drive, "clean", "its removal")

        self.ask("release", self.drive)
        self.assert_comes_back(self.drive, erasures=2)

    def fleet_rows(self):
        return self.fleet().rows(None, ["retired", "clean", "dirty"])
