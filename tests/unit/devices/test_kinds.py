"""Settings for each kind of device, and steps around its cleaner."""

from nova_pcicare import errors
from nova_pcicare.cleaners import base
from nova_pcicare.conf import typos
from tests.unit.devices.nvme_case import NvmeHostTestCase

GPU = base.Device("0000:0a:00.0", "10de", "20b5", "030200", "", "CUSTOM_GPU")


class KindsTest(NvmeHostTestCase):
    def script(self, name, body=""):
        path = self.directory / name
        path.write_text(
            f'#!/bin/sh\necho "{name} $*" | tee -a {self.directory}/log\n{body}'
        )
        path.chmod(0o755)
        return str(path)

    def log(self):
        lines = (self.directory / "log").read_text().splitlines()
        return [line.split()[0] for line in lines]

    def test_the_first_kind_that_matches_decides_and_inherits_the_rest(self):
        self.start(
            "nvme_verification = full\nkinds = Other, SLOW , by id\n"
            "[pcicare:other]\nvendor_id = 144d\nproduct_id = 1\ncleaners =\n"
            "[PCIcare: Slow]\nresource_class = x, slow-nvme\nnvme_methods = Overwrite\n"
            "[pcicare:by id]\nvendor_id = 0x144D\nnvme_verification = markers\n",
            classes=("CUSTOM_SLOW_NVME", "CUSTOM_NVME"),
        )
        proofs = map(self.host.certificate, self.slots)
        self.assertEqual(
            [("slow", "overwrite", "full"), ("byid", "sanitize-crypto", "mark")],
            [(one["kind"], one["method"], one["verification"][:4]) for one in proofs],
        )
        self.assertEqual([], list(typos.find(self.host.conf, True)))

    def test_a_kind_has_its_own_program_and_limits(self):
        self.start(
            "kinds = a, b\n[pcicare:a]\nresource_class = CUSTOM_A\n"
            f"cleaner_command = {self.script('wipe')}\n"
            "[pcicare:b]\nresource_class = CUSTOM_B\nnvme_max_wear_percent = 200\n",
            classes=("CUSTOM_A", "CUSTOM_B", "CUSTOM_C"),
            wear=150,
        )
        self.assertEqual(
            [("command", "clean"), ("nvme", "clean"), ("nvme", "quarantined")],
            [
                (one.slot.cleaner, one.state.value)
                for one in map(self.record, self.slots)
            ],
        )

    def test_steps_run_in_order_and_the_certificate_lists_them(self):
        first, last = self.script("flash"), self.script("test") + " --quick"
        self.start(f"steps_before_clean = {first}\nsteps_after_clean = Reset , {last}")
        self.assert_offered()
        proof = self.host.certificate(self.slot)
        self.assertEqual(("nvme", "purge"), (proof["cleaner"], proof["level"]))
        self.assertEqual([first, "nvme", last], [one["name"] for one in proof["steps"]])
        self.assertIn(f"--quick {self.slot.address}", proof["steps"][2]["output"])

    def test_a_step_that_fails_keeps_the_drive_reserved(self):
        self.start(f"steps_after_clean = {self.script('test', 'exit 3')}")
        for _ in range(5):
            self.host.run(seconds=100)
        self.assert_quarantined("test ended with status 3")

    def test_a_step_that_wipes_the_markers_does_not_pass_for_the_sanitize(self):
        self.start(f"steps_before_clean = {self.script('test')}")
        self.drive.errors["sanitize", 4] = 0x006
        self.host.tenancy(self.slot)
        self.drive.errors.clear()
        self.drive.sanitizes.clear()
        self.drive.fill(b"\0")  # As the step might, when it runs again.
        self.host.run(seconds=100)
        self.assert_offered()
        self.assertEqual([4], self.drive.sanitizes)

    def test_an_unfit_drive_gets_no_later_step(self):
        first, last = self.script("first"), self.script("last")
        self.start(
            f"steps_before_clean = {first}\nsteps_after_clean = {last}", wear=150
        )
        self.assert_quarantined("endurance")
        self.assertEqual(["first"], self.log())

    def test_a_pause_during_one_step_stops_the_next(self):
        self.start(f"steps_after_clean = {self.script('last')}")
        self.drive.before = lambda command: command.opcode == 0x84 and self.host.pause()
        self.host.tenancy(self.slot)
        self.assertEqual(("dirty", ["last"]), (self.record().state.value, self.log()))

    def test_steps_alone_do_not_make_a_device_managed(self):
        self.start(f"steps_after_clean = reset, {self.script('test')}")
        self.assertIsNone(self.host.cleaners().name_for(GPU))

    def test_a_reset_step_has_a_baseline_but_reads_no_serial_number(self):
        self.start(
            "kinds = gpu\n[pcicare:gpu]\nresource_class = gpu\n"
            f"cleaner_command = {self.script('scrub')}\nsteps_after_clean = reset\n"
        )
        cleaners = self.host.cleaners()
        self.assertEqual(["command", "reset"], cleaners.step_names(GPU))
        self.assertEqual((True, False), (cleaners.inspects(GPU), cleaners.probes(GPU)))

    def test_each_mistake_names_its_section_and_its_fix(self):
        kind = "kinds = a\n[pcicare:a]\n"
        chosen = f"{kind}vendor_id = 144d\n"
        for settings, expected in (
            ("kinds = a", r"\[pcicare:a\].*chooses no device"),
            (f"{kind}vendor_id = samsung", r"\[pcicare:a\] vendor_id.*lspci"),
            (f"{chosen}nvme_methods = shred", r"\[pcicare:a\] nvme_methods.*Use one"),
            (f"{chosen}nvme_lockdown = perhaps", r"\[pcicare:a\] nvme_lockdown"),
            (f"{chosen}steps_after_clean = x.sh", r":a\] steps_after_clean.*full path"),
            (
                f"{chosen}steps_after_clean = /no/such",
                r":a\] steps_after_clean.*no prog",
            ),
            (f"nvme_methods = shred\n{chosen}", r"\[pcicare\] nvme_methods"),
            (f"{chosen}nvme_method = overwrite", "Write nvme_methods"),
            (f"{chosen}observe_only = true", r"Move it to \[pcicare\]"),
            ("[pcicare:b]\nnvme_lockdown = true", "kinds does not list it"),
        ):

            def start(settings=settings):
                self.start(settings, classes=("CUSTOM_NVME",))
                typos.refuse(self.host.conf, True)

            error = self.assertRaises(errors.SettingsError, start)
            self.assertRegex(str(error), expected)
