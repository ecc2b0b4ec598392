"""``device qualify``, from the command to a simulated drive and back."""

import io
import json

from nova_pcicare.conf.nvme import METHODS
from nova_pcicare.devices.rules import qualification
from testbed.model import world
from testbed.simulator import profiles, simulated_nvme
from tests.unit.devices.nvme_case import SMALL, NvmeHostTestCase


class Terminal(io.StringIO):
    def isatty(self):
        return True


class QualifyTest(NvmeHostTestCase):
    def hold(self, **drive):
        self.start(**drive)
        self.ask("hold", "S0", "--reason", "a new model")
        self.host.run()
        self.drive.fill(b"WANTED")
        self.drive.sanitizes.clear()

    def request(self, *words):
        self.ask("qualify", "S0", "--confirm", " s0", "--no-wait", *words)

    def report(self):
        return json.loads(self.ask("qualify", "S0", "--show", "--json"))

    def works(self):
        return {trial["name"]: trial["works"] for trial in self.report()["trials"]}

    def assert_untouched(self):
        self.host.run()
        self.assertEqual(b"WANTED", self.drive.media.read(0, 6))

    def test_a_good_drive_passes_keeps_its_layout_and_stays_held(self):
        self.hold(shares=(8, 4))
        layout = self.drive.layout()
        self.request("--recreate-namespaces")
        self.host.run()
        names = (*METHODS, "detach", "reformat", "recreate", "restore")
        self.assertEqual(dict.fromkeys(names, True), self.works())
        self.assertEqual(
            (layout, False), (self.drive.layout(), self.drive.holds(b"WANTED"))
        )
        self.assertEqual(
            ("held", True), (self.record().state.value, self.slot.provider.reserved)
        )
        self.ask("release", "S0")
        self.host.run()
        self.assert_offered()

    def test_its_settings_and_its_profile_can_be_used_as_printed(self):
        self.hold(model="Odd\x1b[31m", errors={("sanitize", 3): 0x002})
        self.drive.errors["sanitize", 4] = 0x286
        self.request()
        self.host.run()
        printed = self.ask("qualify", "S0", "--show")
        self.assertNotIn("S0", printed)
        self.assertNotIn("\x1b", printed)
        self.assertEqual(0, self.drive.deletions)
        section = printed[printed.index("[pcicare:") : printed.index("\nIts profile")]
        twin = profiles.settings(json.loads(printed.splitlines()[-1]))
        self.assertEqual(self.drive.errors, twin["errors"])

        self.host.reconciler.ledger.path.unlink()
        del twin["capacity"]
        self.start(f"kinds = 144d-a80a\n{section}", **twin)

        self.assert_offered()
        self.assertEqual("sanitize-block", self.host.certificate(self.slot)["method"])

    def test_one_block_that_a_method_keeps_is_found_even_in_noise(self):
        self.hold(sanicap=0)
        self.drive.keeps = range(SMALL // 2 + 512, SMALL // 2 + 1024)
        self.request()
        self.host.run()
        self.assertFalse(self.works()["format-crypto"])
        self.assertEqual("overwrite", self.report()["settings"]["nvme_methods"])

    def test_it_needs_a_hold_and_the_serial_number(self):
        self.start()
        self.assertIn(
            "device hold", self.ask("qualify", "S0", "--confirm", "S0", status=1)
        )
        self.ask("hold", "S0")
        self.drive.fill(b"WANTED")
        for words, stdin, expected in (
            (["--confirm", "S1"], None, "not the serial number"),
            ([], io.StringIO("S0\n"), "--confirm"),
            ([], Terminal("yes\n"), "not the serial number"),
            (["--show"], None, "no qualification"),
        ):
            self.assertIn(
                expected, self.ask("qualify", "S0", *words, status=1, stdin=stdin)
            )
        self.assert_untouched()
        self.ask("qualify", "S0", "--no-wait", stdin=Terminal("S0\n"))
        self.assertEqual("waiting", qualification.stage(self.record()))

    def test_a_quarantined_drive_can_be_held_and_qualified(self):
        self.hold(wear=150)
        self.request("--method", "Write Zeroes")
        self.host.run()
        self.assertEqual(["write-zeroes"], [n for n in self.works() if n in METHODS])

    def test_it_waits_for_a_pause_an_allocation_and_the_hosts_use(self):
        self.hold()
        self.request("--method", "overwrite")
        self.host.pause()
        self.assert_untouched()
        self.slot.allocation = "a server"
        self.host.pause(False)
        self.assert_untouched()
        self.slot.allocation, self.drive.host_user = None, "it is mounted"
        self.assert_untouched()
        self.drive.host_user = None
        self.host.run(seconds=60)
        self.assertTrue(self.works()["overwrite"])

    def test_a_new_hold_a_guest_or_another_drive_withdraws_it(self):
        self.hold()
        self.request()
        self.ask("hold", "S0", "--reason", "on second thoughts")
        self.assert_untouched()

        self.request()
        traits = self.slot.provider.traits | {"CUSTOM_PCICARE_HOLD_REQUESTED"}
        self.slot.write_provider(traits=traits)
        self.assert_untouched()

        self.request()
        self.slot.domain = self.host.living["guest"] = "guest"
        self.host.run()
        self.slot.domain = None
        self.assert_untouched()

        self.request()
        self.host.replace(self.slot, serial="OTHER", capacity=SMALL, sanicap=0)
        self.assertEqual([(1, 2)], self.bay.drives[self.slot.address].formats)
        self.assert_untouched()

    def test_it_cannot_be_cut_short_by_trusting_the_drive(self):
        self.hold()
        self.request()
        error = self.ask("release", "S0", "--trust", "--reason", "a hurry", status=1)
        self.assertIn("half erased", error)

    def test_a_hold_stops_it_half_way(self):
        self.hold()
        self.request()

        def hold_at_the_first_erase(command):
            if command.opcode == 0x84:
                self.ask("hold", "S0")

        self.drive.before = hold_at_the_first_erase
        self.host.run()
        self.assertEqual(
            ([4], None), (self.drive.sanitizes, self.record().qualification)
        )

    def test_after_a_kill_it_goes_on_and_restores_the_first_layout(self):
        self.hold(shares=(8, 4), sanicap=simulated_nvme.BLOCK, has_format=False)
        layout = self.drive.layout()
        self.request("--recreate-namespaces")
        for steps in range(12, 200, 3):
            self.host.steps_to_crash = steps
            try:
                self.host.run(rounds=3)
                break
            except world.Crash:
                self.assertTrue(self.slot.provider.reserved)
                self.host.start()
        self.assertGreater(steps, 15)
        self.host.steps_to_crash = None
        self.host.run()
        self.assertEqual({True}, set(self.works().values()))
        self.assertEqual(layout, self.drive.layout())

    def test_the_command_says_so_if_the_service_is_down(self):
        self.hold()
        error = self.ask("qualify", "S0", "--confirm", "S0", status=1)
        self.assertIn("goes on when it starts", error)
