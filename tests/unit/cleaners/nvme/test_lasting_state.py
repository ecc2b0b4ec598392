"""What a tenant can leave behind that no erase removes."""

import json
import struct

from nova_pcicare import errors
from nova_pcicare.cleaners import base
from nova_pcicare.hardware.nvme import port
from nova_pcicare.privsep.nvme import retries
from testbed.simulator import features, tenancies
from testbed.simulator.lockdown import ADMIN_OPCODES, IN_BAND
from testbed.simulator.simulated_nvme import V2_0
from tests.unit.cleaners.nvme.case import SECRET, DriveTestCase

SAVE = 1 << 31


class TenancyTestCase(DriveTestCase):
    SETTINGS = {}

    def setUp(self):
        super().setUp()
        self.install()

    def install(self, **settings):
        self.used_drive(capacity=128 << 10, **self.SETTINGS | settings)
        self.drive.firmware.slots[2] = "0.9"
        self.relearn()

    def relearn(self):
        self.baseline = self.inspect().layout

    def send(self, opcode, *dwords, nsid=0, data=b"", queue="admin"):
        self.drive.is_open = True
        command = port.Command("a tenant's", opcode, nsid, dwords, data)
        getattr(self.drive, queue)(command)

    def next_clean(self, **options):
        self.checkpoint = {}
        report = self.assert_cleans(baseline=self.baseline, **options)
        self.baseline = report.baseline
        return report

    def assert_fit(self, words="", **options):
        report = self.next_clean(**options)
        self.assertEqual((None, "purge"), (report.unfit_reason, report.level))
        self.assertIn(words, report.output)
        return report

    def assert_unfit(self, words, **options):
        report = self.next_clean(**options)
        self.assertIn(words, report.unfit_reason or "")
        return report


class FirmwareTest(TenancyTestCase):
    def load(self, revision, slot, action):
        self.send(0x11, 1, data=f"{revision:8}".encode())
        self.send(0x10, slot | action << 3)

    def test_an_image_in_any_slot_is_named_and_never_a_purge(self):
        for slot, action in ((1, 3), (3, 0), (3, 1), (2, 0)):
            self.install()
            self.load("EVIL", slot, action)
            for _ in range(2):
                report = self.assert_unfit(f"slot {slot} has 'EVIL'")
                self.assertEqual("unknown", report.level)

    def test_an_image_without_a_name_is_no_empty_slot(self):
        self.drive.firmware.slots[3] = "\0EVIL"
        self.assert_unfit("slot 3 has '?'")

    def test_an_operators_update_is_not_rolled_back_and_relearn_accepts_it(self):
        self.load("2.0", 3, 3)
        self.assert_unfit("it runs '2.0' and not '1.0'")
        self.assertEqual("2.0", self.drive.firmware.running)
        self.relearn()
        self.assert_fit()

    def test_an_update_that_was_only_staged_at_relearn_may_then_run(self):
        self.load("2.0", 3, 1)
        self.relearn()
        self.drive.reset()
        self.assertEqual("2.0", self.assert_fit().firmware)

    def test_an_allowed_revision_joins_the_baseline(self):
        self.load("GDC2", 3, 3)
        self.assert_fit("the allowed 'GDC2'", allowed_firmware=["x", " gdc2 "])
        self.assert_fit()

    def test_a_switch_to_an_older_slot_is_undone_before_the_erase(self):
        for action in (2, 3):
            self.send(0x10, 2 | action << 3)
            erased_by = []
            self.drive.before = lambda command, erased_by=erased_by: (
                command.opcode == 0x84 and erased_by.append(self.drive.firmware.running)
            )
            self.assert_fit("Selected firmware slot 1 again")
            self.assertEqual({"1.0"}, set(erased_by))
            self.assertEqual("1.0", self.drive.firmware.running)

    def test_one_that_only_a_power_cycle_undoes(self):
        self.send(0x10, 2 | 3 << 3)
        self.drive.firmware.needs_power_cycle = True
        self.assertEqual("unknown", self.assert_unfit("Power-cycle").level)
        self.drive.reset(power_cycle=True)
        self.assert_fit()

    def stage_for_a_power_cycle(self, slot):
        self.drive.firmware.slots[3] = "2.0"
        self.relearn()
        self.drive.firmware.needs_power_cycle = True
        self.assertRaises(port.CommandFailed, self.send, 0x10, slot | 2 << 3)

    def test_an_activation_that_a_reset_completes_is_followed_by_the_sanitize(self):
        self.load("2.0", 3, 1)
        report = self.assert_fit("the allowed '2.0'", allowed_firmware=["2.0"])
        self.assertEqual(("sanitize-crypto", "2.0"), (report.method, report.firmware))

    def test_one_that_needs_a_power_cycle_is_erased_by_the_next_method(self):
        for slot in (2, 3):
            self.install(is_ocp=True)
            self.stage_for_a_power_cycle(slot)
            report = self.assert_fit("refuses a sanitize", allowed_firmware=["2.0"])
            self.assertEqual("format-crypto", report.method)

    def test_if_only_a_sanitize_is_allowed_it_waits_for_the_power_cycle(self):
        self.stage_for_a_power_cycle(3)
        options = {"methods": ["sanitize-block"], "allowed_firmware": ["2.0"]}
        self.assert_fails(
            base.DeviceBusy, "Power-cycle", baseline=self.baseline, **options
        )
        self.drive.reset(power_cycle=True)
        self.assert_fit(**options)

    def test_a_tenants_staged_image_is_not_started_for_the_sake_of_a_sanitize(self):
        self.load("EVIL", 3, 1)
        erased_by = []
        self.drive.before = lambda command: (
            command.opcode == 0x80 and erased_by.append(self.drive.firmware.running)
        )
        self.assert_unfit("slot 3 has 'EVIL'")
        self.assertEqual({"1.0"}, set(erased_by))

    def test_slots_that_are_no_longer_shown_are_not_taken_for_unchanged(self):
        self.drive.errors["log", 0x03] = 0x109
        self.assert_unfit("no longer shows its firmware slots")

    def test_a_revision_that_cannot_be_one_is_refused(self):
        error = self.assertRaises(
            errors.SettingsError, self.cleaner, allowed_firmware=["GDC5302Q GDC5602Q"]
        )
        self.assertIn("commas", str(error))


class FeatureTest(TenancyTestCase):
    def test_saved_and_current_values_go_back_to_the_operators(self):
        self.send(0x09, features.WRITE_CACHE | SAVE, 0)
        self.relearn()
        operators = self.drive.features.changed()
        self.send(0x09, features.WRITE_CACHE | SAVE, 1)
        self.send(0x09, features.POWER | SAVE, 3)
        self.send(0x09, features.TEMPERATURE, 280 | 1 << 16)
        self.send(0x09, features.ERROR_RECOVERY | SAVE, features.DULBE, nsid=1)
        self.send(0x09, features.LBA_RANGES, 0, nsid=1, data=SECRET.ljust(4096))
        self.assert_fit("temperature threshold (0x04)")
        self.assertEqual(operators, self.drive.features.changed())

    def test_one_that_does_not_go_back_is_named(self):
        self.send(0x09, features.WRITE_CACHE | SAVE, 0)
        self.drive.errors["admin", 0x09] = 0x006
        self.assert_unfit("saved volatile write cache (0x06)")

    def test_one_that_nobody_can_change_is_no_tenants_doing(self):
        self.send(0x09, features.WRITE_CACHE | SAVE, 0)
        self.drive.errors["admin", 0x09] = 0x10E
        self.assert_fit("The drive itself has changed")

    def test_a_drive_that_is_only_hot_is_fit(self):
        self.drive.kelvins = 360
        self.assert_fit("temperature was out of range")
        self.drive.critical_warning = 0b100
        self.assertNotIn("temperature", self.assert_unfit("degraded").unfit_reason)

    def test_write_protection_is_lifted_if_it_can_be(self):
        self.send(0x09, features.WRITE_PROTECTION, 1, nsid=1)
        self.assert_fit("Lifted the write protection")
        self.send(0x09, features.WRITE_PROTECTION, 2, nsid=1)
        self.assert_fails(base.DeviceUnfit, "power cycle", baseline=self.baseline)

    def test_an_operators_write_protection_is_not(self):
        self.send(0x09, features.WRITE_PROTECTION, 1, nsid=1)
        self.relearn()
        self.assert_refuses(base.DeviceUnfit, "protected", baseline=self.baseline)


class SecurityTest(TenancyTestCase):
    SETTINGS = {
        "version": V2_0,
        "has_reservations": True,
        "locking": 1,
        "boot_units": 1,
    }

    def test_a_reservation_is_cleared_whoever_holds_it(self):
        for version, host in (
            (V2_0, b"8 bytes."),
            (V2_0, b"16 bytes" * 2),
            (0x10300, b""),
        ):
            self.install(version=version)
            if host:
                self.send(0x09, features.HOST_ID, len(host) // 16, data=host)
            self.send(0x0D, 3 << 30, nsid=1, data=struct.pack("<QQ", 0, 7), queue="io")
            self.send(0x11, 2 << 8, nsid=1, data=struct.pack("<QQ", 7, 0), queue="io")
            self.drive.reset()
            self.assert_fit("Cleared the reservations")
            self.assertEqual({}, self.drive.namespaces[1].reserved.keys)

    def test_a_registration_that_stays_is_named(self):
        self.drive.namespaces[1].reserved.keys[b"a tenant"] = 7
        self.drive.errors["io", 0x15] = 0x006
        self.assert_unfit("nvme resv-release")

    def test_an_opal_owner_who_was_not_there_before(self):
        self.drive.owned = True
        self.assert_unfit("PSID")
        self.relearn()
        self.assert_fit()

    def test_the_active_boot_partition_goes_back_but_contents_cannot(self):
        self.send(0x10, 7 << 3 | 1 << 31)
        self.assert_fit("Selected boot partition 0 again")
        self.drive.firmware.boot[1] = self.drive.firmware.boot[1][:-1] + b"x"
        self.assert_unfit("Boot partition 1 was rewritten")


class LockdownTest(TenancyTestCase):
    SETTINGS = {"version": V2_0, "has_lockdown": True, "locking": 1}

    def prohibit(self, *opcodes, prohibit=True):
        for opcode in opcodes:
            self.send(0x24, opcode << 8 | prohibit << 4)

    def test_a_tenants_is_lifted_even_if_it_hides_the_log(self):
        self.prohibit(0x84, 0x80, 0x02)
        self.assert_fit("admin command 0x84")
        self.assertEqual(set(), self.drive.lockdown.prohibited)

    def test_one_that_cannot_be_lifted_needs_a_power_cycle(self):
        self.prohibit(0x10, 0x24)
        self.assert_unfit("0x10, admin command 0x24 cannot be lifted. Power-cycle")
        self.drive.lockdown.prohibited.add((IN_BAND, ADMIN_OPCODES, 0x84))
        self.assert_fails(base.CleanFailed, "Power-cycle", baseline=self.baseline)

    def test_an_operators_is_put_back(self):
        self.prohibit(0x11)
        self.relearn()
        self.prohibit(0x11, prohibit=False)
        self.assert_fit()
        self.assertRaises(port.CommandFailed, self.send, 0x11, 0, data=bytes(4))

    def test_the_option_stops_a_tenant_who_tries_to_lift_it(self):
        for _ in range(2):
            self.assert_fit("Locked down until", lockdown=True)
        for opcode, dword in ((0x24, 0x1000), (0x10, 2 | 3 << 3), (0x81, 0)):
            error = self.assertRaises(port.CommandFailed, self.send, opcode, dword)
            self.assertEqual(0x23, error.status)
        self.assert_fit()  # With the option off again, ours is no tenant's.

    def test_the_certificate_says_what_the_drive_cannot_do(self):
        self.drive.lockdown.lockable[ADMIN_OPCODES] = (0x10, 0x11)
        self.assert_fit("a tenant can lift that", lockdown=True)
        self.install(has_lockdown=False)
        self.assert_fit("cannot lock down", lockdown=True)


class TrustTest(TenancyTestCase):
    def test_an_older_baseline_gains_the_facts_and_says_so_until_relearn(self):
        older = {key: self.baseline[key] for key in ("version", "namespaces")}
        for recorded in (older, None):
            self.baseline = recorded
            self.drive.firmware.slots[3] = "BEFORE"
            self.assert_fit("taken on trust at this clean")
            self.assert_fit("taken on trust at an earlier clean")
            self.assertEqual(
                (1, older["namespaces"]),
                (self.baseline["version"], self.baseline["namespaces"]),
            )
            self.drive.firmware.slots[3] = "AFTER"
            self.assert_unfit("'AFTER' and not 'BEFORE'")
        self.relearn()
        self.assertNotIn("trust", self.assert_fit().output)

    def test_settings_that_only_do_harm_are_not_taken_on_trust(self):
        self.baseline = None
        self.send(0x09, features.TEMPERATURE | SAVE, 280)
        self.send(0x09, features.ERROR_RECOVERY | SAVE, features.DULBE, nsid=1)
        self.send(0x09, features.WRITE_CACHE | SAVE, 0)
        self.assert_fit()
        self.assertEqual(
            [{(features.WRITE_CACHE, 0, 0): (0, b"")}] * 2,
            self.drive.features.changed(),
        )

    def test_a_drive_that_refuses_all_that_is_optional_is_fit(self):
        refusals = dict.fromkeys(
            [("log", page) for page in (0x03, 0x14, 0x15, 0xC0)]
            + [("admin", opcode) for opcode in (0x09, 0x0A, 0x24, 0x82)]
            + [("io", 0x0E)],
            0x002,
        )
        self.install(errors=refusals, has_lockdown=True, **SecurityTest.SETTINGS)
        for recorded in (self.baseline, None):
            self.baseline = recorded
            self.assert_fit(lockdown=True)
            self.assert_fit()

    def test_a_damaged_record_is_refused_before_the_erase(self):
        damaged = json.loads(json.dumps(self.baseline))
        del damaged["state"]["firmware"]
        self.assert_refuses(base.DeviceUnfit, "device relearn", baseline=damaged)


class OcpTest(TenancyTestCase):
    def set(self, feature, value, data=b""):
        self.send(0x09, feature, value, 0, 0, self.drive.ocp_index, data=data)

    def misconfigure(self):
        self.set(features.POWER_CAP | SAVE, 5)
        self.set(features.END_OF_LIFE | SAVE, 3 << 30)
        self.set(features.ERROR_INJECTION, 1, data=b"\1\0\3".ljust(4096, b"\0"))

    def test_its_features_go_back_to_the_operators(self):
        for index in (0, 2):
            self.install(is_ocp=True, ocp_index=index)
            self.set(features.POWER_CAP | SAVE, 18)
            self.relearn()
            operators = self.drive.features.changed()
            self.misconfigure()
            report = self.assert_fit("power cap (0xc7)")
            self.assertIn("Ended the injection", report.output)
            self.assertEqual(operators, self.drive.features.changed())

    def test_an_older_baseline_gains_them_but_never_an_injection(self):
        self.install(is_ocp=True)
        recorded = self.baseline["state"]["features"]
        recorded[:] = [one for one in recorded if one[0] not in features.OCP]
        self.set(features.ERROR_INJECTION, 1, data=b"\1".ljust(4096, b"\0"))
        self.assert_fit("Taken on trust for its baseline: error injection")
        self.misconfigure()
        self.assertNotIn("trust", self.assert_fit().output)
        self.assertEqual([{}, {}], self.drive.features.changed())

    def test_another_drive_is_never_sent_these_numbers(self):
        sent = set()
        self.drive.before = lambda command: (
            command.opcode in (0x09, 0x0A) and sent.add(command.dwords[0] & 0xFF)
        )
        self.relearn()
        self.assert_fit()
        self.assertIn(features.TEMPERATURE, sent)
        self.assertEqual(set(), sent & set(features.OCP))


class PassingStatusTest(TenancyTestCase):
    def setUp(self):
        super().setUp()
        self.patch(retries, "PAUSES", (0,) * len(retries.PAUSES))

    def test_any_command_is_sent_again(self):
        kinds = [("admin", opcode) for opcode in (0x02, 0x06, 0x0A, 0x84)]
        kinds += [("log", 0x03), ("io", 0x01), ("io", 0x02)]
        for kind in kinds:
            self.drive.hiccups[kind] = [0x021, 0x006, 0x082, 0x371]
            self.assertNotIn("no longer", self.assert_fit().output)
            self.assertEqual([], self.drive.hiccups[kind])

    def test_one_that_lasts_fails_the_attempt_and_is_not_taken_for_a_refusal(self):
        self.drive.hiccups["log", 0x03] = [0x021] * 6
        self.assert_fails(port.NotNow, "command interrupted", baseline=self.baseline)
        self.assert_fit()

    def test_a_drive_that_never_sets_the_bit_can_still_refuse(self):
        for status, tries in (0x002, 1), (0x006, 6):
            self.drive.hiccups["log", 0x03] = [status] * tries
            self.assertIsNone(self.inspect().layout["state"]["firmware"]["slots"])
            self.assertEqual([], self.drive.hiccups["log", 0x03])


class HealthTest(TenancyTestCase):
    def test_the_tenants_writes_are_counted_without_ours(self):
        self.assert_fit()
        for written in (1000, 3):
            self.drive.bytes_written += written * 512_000
            self.drive.errors["io", 0x00] = 0x006
            self.checkpoint = {}
            self.assertRaises(base.CleanFailed, self.clean, baseline=self.baseline)
            self.drive.bytes_written += 10**9  # As by a failed overwrite.
            self.drive.errors.clear()
            report = self.clean(baseline=self.baseline)
            self.baseline = report.baseline
            self.assertEqual(written * 512_000, report.health["tenant_bytes_written"])

    def test_wear_and_spare(self):
        self.drive.wear = 100
        self.assert_fit()
        self.drive.wear = 150
        self.assert_unfit("150% of its rated endurance")
        self.assert_fit(max_wear_percent=255)
        self.install(spare=9, spare_threshold=5)
        self.assert_unfit("nvme_min_spare_percent")
        self.install(spare=0, spare_threshold=0)
        self.assertIsNone(self.assert_fit().health["after_clean"]["spare_percent"])

    def test_only_new_media_errors_count_and_a_release_accepts_them(self):
        self.install(media_errors=500)
        self.drive.media_errors += 10
        self.assertEqual(10, self.assert_fit().health["new_media_errors"])
        self.drive.media_errors += 11
        self.assert_unfit("11 new media errors")
        self.assert_fit()

    def test_without_earlier_counters_nothing_is_made_up(self):
        self.baseline, self.drive.media_errors = None, 500
        health = self.assert_fit().health
        self.assertIsNone(health["tenant_bytes_written"] or health["before_tenancy"])


class HostileTenantTest(DriveTestCase):
    def test_each_drive_comes_back_or_says_why_not(self):
        outcomes = tenancies.run(self.state_dir, range(20))
        self.assertGreater(outcomes.pop("came back"), 80)
        self.assertTrue(outcomes)
