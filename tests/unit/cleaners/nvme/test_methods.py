from nova_pcicare import errors
from nova_pcicare.cleaners import base
from nova_pcicare.cleaners.nvme import methods
from nova_pcicare.conf import nvme as options
from testbed.simulator.simulated_nvme import ALL, BLOCK, MIB, OVERWRITE
from tests.unit.cleaners.nvme.case import SECRET, DriveTestCase

NO_FIRMWARE_ERASE = {"sanicap": 0, "has_format": False}
DRIVES = {
    "sanitize-crypto": ("purge", {}),
    "sanitize-block": ("purge", {"sanicap": BLOCK | OVERWRITE}),
    "sanitize-overwrite": ("purge", {"sanicap": OVERWRITE}),
    "format-crypto": ("purge", {"sanicap": 0, "is_ocp": True}),
    "format-user-data": ("clear", {"sanicap": 0, "fna": 0}),
    "write-zeroes": ("clear", NO_FIRMWARE_ERASE),
    "overwrite": ("clear", {**NO_FIRMWARE_ERASE, "has_write_zeroes": False}),
}


class ChoiceTest(DriveTestCase):
    def test_each_drive_gets_its_strongest_method(self):
        for method, (level, settings) in DRIVES.items():
            self.used_drive(**settings)
            report = self.assert_cleans(verification="full")
            self.assertEqual((method, level), (report.method, report.level))
            self.assertIn(f"{MIB} bytes read back", report.verification)
            self.assertEqual(1, self.progress[-1])

    def test_the_option_lists_every_method(self):
        names = tuple(method.name for method in methods.STRONGEST_FIRST)
        self.assertEqual(names, options.METHODS)

    def test_the_report_describes_the_drive(self):
        self.used_drive(serial="S1", memory=SECRET)
        report = self.assert_cleans()
        self.assertEqual(
            ("S1", "Simulated drive", "1.0", MIB, None),
            (
                report.serial,
                report.model,
                report.firmware,
                report.capacity_bytes,
                report.unfit_reason,
            ),
        )
        self.assertEqual({"HW_NVME_CES", "HW_NVME_BES", "HW_NVME_WZS"}, report.traits)
        self.assertIn("controller memory buffer", report.output)

    def test_skipped_controller_memory_is_on_the_record(self):
        self.used_drive(memory=SECRET)
        self.assertIn("not cleared", self.clean(clear_controller_memory=False).output)

    def test_a_drive_below_the_floor_is_left_alone(self):
        self.used_drive(sanicap=0, fna=0)
        self.assert_refuses(base.DeviceUnfit, "level purge", minimum_level=" Purge")

    def test_an_operator_can_rule_a_method_out(self):
        self.used_drive()
        report = self.assert_cleans(methods=["overwrite", " Sanitize_Block"])
        self.assertEqual("sanitize-block", report.method)

    def test_a_rejected_method_is_not_swapped_for_a_weaker_one(self):
        drive = self.used_drive(errors={("admin", 0x84): 0x002})
        self.assert_fails(base.CleanFailed, "Sanitize: invalid field")
        self.assertEqual([], drive.formats)

    def test_an_overwrite_sanitize_asks_for_one_pass(self):
        drive = self.used_drive(sanicap=OVERWRITE)
        self.assert_cleans()
        self.assertEqual([0x13], drive.sanitizes)

    def test_a_format_of_all_namespaces_is_sent_once(self):
        drive = self.used_drive(sanicap=0, fna=0b011, shares=(8, 8))
        self.assert_cleans()
        self.assertEqual([(ALL, 1)], drive.formats)

    def test_write_zeroes_covers_more_blocks_than_its_count_holds(self):
        self.drive = self.drives.add(
            "0000:81:00.0", capacity=33 * MIB, **NO_FIRMWARE_ERASE
        )
        for block in (5, 65535, 65536, 67000):
            self.drive.media.write(block * 512, SECRET)
        self.assert_cleans()

    def test_write_zeroes_keeps_to_the_drives_own_limit(self):
        self.used_drive(write_zeroes_limit=100, **NO_FIRMWARE_ERASE)
        self.assert_cleans()

    def test_bad_settings_name_the_option(self):
        for option, settings in (
            ("nvme_minimum_level", {"minimum_level": "destroy"}),
            ("nvme_verification", {"verification": "none"}),
            ("nvme_methods", {"methods": ["discard"]}),
            ("nvme_methods", {"methods": []}),
            ("nvme_methods", {"methods": ["overwrite"], "minimum_level": "purge"}),
        ):
            error = self.assertRaises(errors.SettingsError, self.cleaner, **settings)
            self.assertIn(option, str(error))


class ProofTest(DriveTestCase):
    def test_a_drive_that_erases_nothing_is_unfit(self):
        for method in list(DRIVES)[:-1]:
            self.used_drive(keeps=range(MIB), **DRIVES[method][1])
            self.assert_fails(base.DeviceUnfit, "markers survived", stall_timeout=0.2)
            self.assertNotIn("token", self.checkpoint)

    def test_the_first_and_last_block_of_each_namespace_are_checked(self):
        for start in (0, MIB // 2 - 512, MIB // 2, MIB - 512):
            self.used_drive(sanicap=0, shares=(8, 8), keeps=range(start, start + 512))
            self.assert_fails(base.DeviceUnfit, "1 of")

    def test_a_kept_stretch_of_a_large_drive_is_found(self):
        size = 16 << 40
        drive = self.drives.add("0000:81:00.0", capacity=size, sanicap=0, fna=0)
        erase = drive._erase

        def spare_one_percent(units, crypto):
            kept = range(size // 2 // 4096, (size // 2 + size // 100) // 4096)
            pages = {n: p for n, p in drive.media.pages.items() if n in kept}
            erase(units, crypto)
            drive.media.pages.update(pages)

        drive._erase = spare_one_percent
        self.assert_fails(base.DeviceUnfit, "markers survived")

    def test_a_full_read_back_finds_a_single_kept_block(self):
        self.used_drive(sanicap=BLOCK, keeps=range(512 * 777, 512 * 778))
        self.assert_fails(
            base.DeviceUnfit, "kept data", verification="full", stall_timeout=0.2
        )

    def test_noise_after_a_crypto_erase_is_not_called_blank(self):
        self.used_drive()
        self.assertIn("noise", self.assert_cleans(verification="full").verification)

    def test_markers_that_never_land_prove_nothing(self):
        self.used_drive(drops_writes=True, keeps=range(MIB))
        self.assert_fails(base.DeviceUnfit, "does not keep them")

    def test_an_unreadable_block_proves_nothing(self):
        drive = self.used_drive(sanicap=0)
        drive.before = lambda _: (
            drive.formats and drive.errors.update({("io", 0x02): 0x281})
        )
        self.assert_fails(base.CleanFailed, "unrecovered read error")

    def test_a_block_reported_as_unwritten_is_erased(self):
        drive = self.used_drive(sanicap=0)
        drive.before = lambda _: (
            drive.formats and drive.errors.update({("io", 0x02): 0x287})
        )
        self.assert_cleans(verification="full")
