"""What public reports say of real models, on the simulator."""

import os
import random

from nova_pcicare.cleaners import base
from nova_pcicare.privsep.nvme import bulk
from testbed.simulator import profiles
from testbed.simulator.simulated_nvme import MIB, ZONED
from tests.unit.cleaners.nvme.case import ADDRESS, SECRET, DriveTestCase

BY_FORMAT = {"sanicap": 0, "fna": 0}


class ModelTest(DriveTestCase):
    def life_cycle(self, settings):
        drive = self.drive = self.drives.add(ADDRESS, **settings)
        expected, baseline = drive.layout(), self.inspect().layout
        for tenant in (lambda: None, drive.namespaces.clear, lambda: None):
            drive.fill(SECRET)
            if drive.has_management:
                tenant()
            report = self.clean(baseline=baseline, verification="full")
            baseline = report.baseline
            # No namespace can have what lies beyond the last whole unit.
            usable = drive.media.read(0, drive.unit * drive.unit_count)
            self.assertEqual(
                (settings, None, expected, False),
                (settings, report.unfit_reason, drive.layout(), SECRET in usable),
            )

    def test_each_model_serves_three_tenants(self):
        for profile in profiles.MODELS:
            if profile["nn"] != 0:
                self.life_cycle(profiles.settings(profile))

    def test_generated_models_serve_three_tenants(self):
        for seed in range(25):
            self.life_cycle(profiles.generated(random.Random(seed)))

    def test_the_model_that_shows_no_namespace_is_sanitized_and_quarantined(self):
        drive = self.used_drive(**profiles.settings(profiles.named("SSDPD2KS")))
        self.assert_fails(base.DeviceUnfit, "has no namespace", stall_timeout=0.2)
        self.assertFalse(drive.holds(SECRET))

    def test_nvme_1_0_is_asked_only_for_the_two_pages_that_it_has(self):
        asked = set()
        drive = self.used_drive(**profiles.settings(profiles.named("P3600")))
        drive.before = lambda one: one.opcode == 6 and asked.add(one.dwords[0])
        self.assert_cleans()
        self.assertEqual({0, 1}, asked)


class FactorySizeTest(DriveTestCase):
    def p4510(self, full_size=True, **changes):
        settings = profiles.settings(profiles.named("P4510"), full_size) | changes
        self.drive = self.drives.add(ADDRESS, **settings)
        self.drive.media.write(0, SECRET)
        return self.drive, self.inspect().layout

    def test_a_namespace_that_the_tenant_left_is_never_deleted(self):
        drive, baseline = self.p4510()
        drive.namespaces[1].flbas = 1
        self.assert_cleans(baseline=baseline)
        self.assertEqual((0, 0), (drive.deletions, drive.namespaces[1].flbas))

    def test_one_that_the_tenant_remade_comes_back_nearly_whole_and_then_stays(self):
        drive, baseline = self.p4510()
        drive.namespaces.clear()
        drive.add_namespace(8)
        report = self.assert_cleans(baseline=baseline)
        self.assertEqual(3726 << 30, 512 * drive.blocks(drive.namespaces[1]))
        self.assertIn("would not create the recorded 7814037168", report.output)
        drive.deletions = 0
        self.assert_cleans(baseline=report.baseline)
        self.assertEqual(0, drive.deletions)

    def test_a_baseline_that_cannot_fit_deletes_nothing(self):
        self.used_drive(capacity=2 * MIB)
        baseline = self.inspect().layout
        drive = self.used_drive(shares=(8, 8))
        self.assert_fails(base.DeviceUnfit, "it needs 2097152", baseline=baseline)
        self.assertEqual((0, False), (drive.deletions, drive.holds(SECRET)))


class FillerTest(DriveTestCase):
    def refuse_to_create(self, drive):
        def refuse(command):
            creating = command.opcode == 0x0D and not command.dwords[0]
            drive.errors = {("admin", 0x0D): 0x10A} if creating else {}

        drive.before = refuse

    def test_a_sanitize_needs_none(self):
        drive = self.used_drive(shares=(12,))
        baseline = self.inspect().layout
        self.refuse_to_create(drive)
        for recorded in (baseline, None):
            self.assertEqual("purge", self.assert_cleans(baseline=recorded).level)
        self.assertEqual(0, drive.deletions)

    def test_a_drive_that_creates_none_keeps_its_namespaces(self):
        drive = self.used_drive(shares=(12,), **BY_FORMAT)
        self.refuse_to_create(drive)
        self.assert_refuses(base.DeviceUnfit, "Allow a sanitize")

    def test_an_over_provisioned_drive_keeps_its_namespaces(self):
        for settings in ({}, BY_FORMAT, {"max_namespaces": 2}):
            drive = self.used_drive(shares=(8, 4), **settings)
            baseline, before = self.inspect().layout, dict(drive.namespaces)
            self.assert_cleans(baseline=baseline)
            self.assertEqual(
                {nsid: id(one) for nsid, one in before.items()},
                {nsid: id(one) for nsid, one in drive.namespaces.items()},
            )

    def test_media_behind_a_tenants_tiny_namespaces_is_overwritten(self):
        drive = self.used_drive()
        baseline = self.inspect().layout
        drive.namespaces.clear()
        for _ in range(3):
            drive.add_namespace(1, blocks=1)
        self.assert_cleans(baseline=baseline, methods=["overwrite"])


class OtherControllerTest(DriveTestCase):
    def test_a_namespace_that_the_tenant_gave_to_the_second_port_comes_back(self):
        drive = self.used_drive(multi_controller=True)
        baseline = self.inspect().layout
        older = {key: baseline[key] for key in ("version", "namespaces")}
        for recorded in (baseline, older):
            drive.fill(SECRET)
            drive.namespaces[1].controllers = {2}
            self.assert_cleans(baseline=recorded)
            self.assertEqual({1}, drive.namespaces[1].controllers)

    def test_one_that_the_second_port_always_had_needs_the_operators_word(self):
        drive = self.used_drive(multi_controller=True)
        drive.namespaces[1].shared, drive.namespaces[1].controllers = True, {1, 2}
        baseline = self.inspect().layout
        self.assert_refuses(base.DeviceUnfit, "other_ports_unused", baseline=baseline)
        drive.namespaces[1].controllers = set()
        self.assert_cleans(baseline=baseline, other_ports_unused=True)
        self.assertEqual({1, 2}, drive.namespaces[1].controllers)

    def test_secondaries_with_lower_ids_than_the_primarys_are_found(self):
        drive = self.used_drive(controller_id=0x41, offline_secondaries=(1, 2))
        drive.namespaces[1].controllers = {2}
        self.assert_cleans()
        self.assertEqual({0x41}, drive.namespaces[1].controllers)


class MethodTest(DriveTestCase):
    def test_a_refused_format_names_the_option_that_gets_round_it(self):
        self.used_drive(errors={("admin", 0x80): 0x001}, **BY_FORMAT)
        self.assert_fails(base.CleanFailed, "take it out of [pcicare] nvme_methods")
        self.assert_cleans(methods=["write-zeroes"])

    def test_an_operators_zoned_namespace_is_named_and_left_alone(self):
        self.used_drive().namespaces[1].command_set = ZONED
        for baseline in (None, self.inspect().layout):
            self.assert_refuses(base.DeviceUnfit, "is a zoned", baseline=baseline)

    def test_a_tenants_zoned_namespace_is_replaced(self):
        drive = self.used_drive(**BY_FORMAT)
        baseline = self.inspect().layout
        drive.namespaces[1].command_set = ZONED
        self.assert_cleans(baseline=baseline)
        self.assertEqual(0, drive.namespaces[1].command_set)

    def test_what_a_crypto_format_counts_as(self):
        for is_ocp, rule, floor, level, words in (
            (True, "auto", "clear", "purge", ""),
            (True, " Clear", "clear", "clear", "nvme_crypto_format_level is clear"),
            (False, "auto", "clear", "clear", "does not declare OCP's"),
            (False, "auto", "purge", "purge", "only assumed"),
            (False, "purge", "clear", "purge", ""),
        ):
            self.used_drive(sanicap=0, is_ocp=is_ocp)
            report = self.assert_cleans(crypto_format_level=rule, minimum_level=floor)
            self.assertEqual(("format-crypto", level), (report.method, report.level))
            self.assertIn(words, report.output)
        self.used_drive(sanicap=0)
        self.assert_refuses(
            base.DeviceUnfit,
            "format-crypto (clear)",
            crypto_format_level="OCP",
            minimum_level="purge",
        )

    def test_an_intel_drive_gets_write_zeroes_from_us_and_not_from_the_kernel(self):
        disk = os.open(self.state_dir / "disk", os.O_RDWR | os.O_CREAT)
        self.addCleanup(os.close, disk)
        os.ftruncate(disk, MIB)
        self.patch(bulk, "write_zeroes", lambda *_: self.fail("It may be a discard."))
        self.used_drive(vendor_id=0x8086).disk = lambda nsid: disk
        self.assert_cleans(methods=["write-zeroes"])
