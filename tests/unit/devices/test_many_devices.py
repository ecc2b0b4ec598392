"""Filters, and requests on many devices, with the real cleaners."""

import io
import json

import fixtures

from tests.unit.devices.nvme_case import SMALL, NvmeHostTestCase
from tests.unit.devices.test_baselines import update_firmware
from tests.unit.devices.test_qualify import Terminal


class ManyDevicesTest(NvmeHostTestCase):
    def setUp(self):
        super().setUp()
        self.start(classes=["CUSTOM_NVME"] * 3)
        self.drives = [self.bay.drives[slot.address] for slot in self.slots]

    def listed(self, *words):
        return [row["serial"] for row in self.rows("list", *words)]

    def rows(self, *words):
        return json.loads(self.ask(*words, "-f", "json"))

    def test_each_filter_as_people_type_it(self):
        self.drives[1].wear = 40
        self.host.projects["tenant"] = "finance"
        self.host.tenancy(self.slots[1])
        row, everything = self.rows("list")[1], ["S0", "S1", "S2"]
        self.assertEqual((SMALL, 40), (row["capacity_bytes"], row["wear_percent"]))
        for words, expected in (
            (["--project", "Finance"], ["S1"]),
            (["--model", f" {row['model'][2:].upper()} "], everything),
            (["--model", "other"], []),
            (["--firmware", "0", "--firmware", row["firmware"]], everything),
            (["--size", "128 KiB"], everything),
            (["--size", "131kB"], everything),
            (["--size", ">128ki"], []),
            (["--size", "0.1-1M"], everything),
            (["--size", "<2T", "--wear", "40%"], ["S1"]),
            (["--wear", "<40"], ["S0", "S2"]),
            (["--wear", "41+"], []),
            (["--wear", "30-50", "--state", "held"], []),
        ):
            self.assertEqual(expected, self.listed(*words), words)
        self.assertIn("wear_percent", self.ask("list", "--wear", "0"))

    def test_a_mistyped_filter_matches_nothing_by_chance(self):
        self.useFixture(fixtures.MonkeyPatch("sys.stderr", said := io.StringIO()))
        for words in (
            "--size=big",
            "--size=4-1T",
            "--size=>1-2",
            "--wear=8G",
            "--model=",
        ):
            self.assertRaises(SystemExit, self.ask, "hold", words, "--yes")
        self.assertIn("give a size such as", said.getvalue())

    def test_a_firmware_roll_out_spares_a_drive_under_another_hold(self):
        old = self.rows("show", "S0")["firmware"]
        self.ask("hold", "S2", "--reason", "LEGAL HOLD")
        hold = "hold", "--firmware", old, "--reason", "roll-out"
        self.assertIn("add --yes", self.ask(*hold, status=1))
        self.assertEqual(["S2"], self.listed("--state", "held"))
        self.ask(*hold, stdin=Terminal("yes\n"))
        self.host.run()

        for drive in self.drives[:2]:
            update_firmware(drive)
        self.ask("relearn", "--held-for", "roll-out", "--yes")
        self.host.run()
        self.assertEqual(["S2"], self.listed("--firmware", old))
        done = self.rows("release", "--held-for", "Roll-out", "--yes")
        self.host.run()

        self.assertEqual(["S0", "S1"], [row["serial"] for row in done])
        self.assertEqual(["S0", "S1"], self.listed("--state=clean", "--firmware=2.0"))
        self.assertEqual("LEGAL HOLD; roll-out", self.rows("show", "S2")["hold"])

    def test_several_names_are_released_with_one_question_or_not_at_all(self):
        self.assertIn("'S9'", self.ask("hold", "S0", "S9", "S1", status=1))
        self.assertEqual(["S0", "S1"], self.listed("--state", "held"))
        for names in (["S0", "S9"], ["S0", "S2"]):
            self.ask("release", *names, status=1)
        self.ask("release", "S0", "S1", status=1, stdin=Terminal("no\n"))
        self.assertEqual(["S0", "S1"], self.listed("--state", "held"))

        self.ask("release", "S0", "81:01.0", "S1", stdin=Terminal("yes\n"))

        self.assertEqual([], self.listed("--state", "held"))

    def test_every_request_prints_only_json_when_asked_to(self):
        self.assertEqual("held", self.rows("hold", "S0")[0]["state"])
        self.assertEqual("dirty", self.rows("unhold", "S0")[0]["state"])
        self.assertIn("findings", self.rows("clean", "S0", "--dry-run")[0])
        for verb, paused in (("pause", True), ("resume", False)):
            (row,) = json.loads(self.host.command(verb, "-f", "json")[1])
            self.assertEqual(paused, row["paused"])
