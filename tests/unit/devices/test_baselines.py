"""Baselines, health and sizes, from a tenant's departure to the ledger."""

import dataclasses
import json

from tests.unit.devices.nvme_case import SMALL, NvmeHostTestCase


def update_firmware(drive):
    drive.firmware.slots[2] = "2.0"
    drive.firmware.activate(2)


class BaselineTest(NvmeHostTestCase):
    def test_an_operators_update_takes_one_command(self):
        self.start()
        update_firmware(self.drive)
        self.ask("relearn", "S0")
        self.host.run()
        self.host.tenancy(self.slot)
        self.assert_offered()

    def test_a_quarantine_for_firmware_outlasts_a_release_but_not_a_relearn(self):
        self.start()
        update_firmware(self.drive)
        self.host.tenancy(self.slot)
        self.assertEqual("unknown", self.host.certificate(self.slot)["level"])
        for command in ("release", "relearn"):
            self.ask(command, "S0")
            self.host.run()
            self.assert_quarantined("it runs '2.0'")
        self.ask("release", "S0")
        self.host.run()
        self.assert_offered()

    def test_a_relearn_does_not_stand_in_for_the_search_for_data(self):
        self.start(errors={("admin", 0x02): 0x006})
        for _ in range(5):
            self.host.run(seconds=100)
        self.assert_quarantined("cannot be inspected")
        self.assertIn("searched for data", self.ask("relearn", "S0", status=1))

    def test_an_older_ledger_gains_the_facts_at_the_next_clean(self):
        self.start()
        older = {key: self.record().baseline[key] for key in ("version", "namespaces")}
        with self.host.reconciler.ledger.writing() as tables:
            drive = tables.get(self.slot.address)
            tables.put(dataclasses.replace(drive, baseline=older))
        update_firmware(self.drive)

        self.host.tenancy(self.slot)

        self.assert_offered()
        self.assertIn("taken on trust", self.host.certificate(self.slot)["output"])
        shown = json.loads(self.ask("show", "S0", "-f", "json"))["baseline"]["state"]
        self.assertEqual(
            (True, "2.0"), (shown["trusted"], shown["firmware"]["running"])
        )

    def test_each_servers_writes_are_on_its_certificate(self):
        self.start()
        for server, units in (("first", 7), ("second", 2)):
            self.slot.drive.tenant = None  # The real cleaners do not tell the model.
            self.host.boot(self.slot, server)
            self.drive.bytes_written += units * 512_000
            self.host.leave(self.slot)
            self.host.run()
        proof = json.loads(
            self.ask("certificate", "S0", "--server", "first", "-f", "json")
        )
        self.assertEqual(7 * 512_000, proof["health"]["tenant_bytes_written"])


class LeftWithDataTest(NvmeHostTestCase):
    def listed_once_pulled(self, harm):
        self.start()
        self.host.use_and_leave(self.slot, "tenant")
        harm()
        self.host.run()
        self.assertEqual("quarantined", self.record().status)
        self.slot.plug(None)
        self.host.run()
        return self.record().unaccounted

    def test_a_worn_drive_that_was_erased_is_not_listed(self):
        self.assertFalse(
            self.listed_once_pulled(lambda: setattr(self.drive, "wear", 150))
        )

    def test_an_erase_by_changed_firmware_is_not_taken_for_one(self):
        self.assertTrue(self.listed_once_pulled(lambda: update_firmware(self.drive)))


class SealTest(NvmeHostTestCase):
    def reboot(self):
        self.slot.plug(self.slot.drive)
        self.host.start()
        self.host.run()

    def test_smart_counters_spare_a_clean_drive_its_erase_until_it_is_written(self):
        self.start()
        proof = self.host.certificate(self.slot)
        self.reboot()
        self.assert_offered()
        self.assertEqual(proof, self.host.certificate(self.slot))

        self.drive.write_commands += 1
        self.reboot()

        self.assert_offered()
        self.assertNotEqual(proof, self.host.certificate(self.slot))


class SizeTest(NvmeHostTestCase):
    def test_a_replacement_of_another_size_waits_for_a_release(self):
        self.start()
        self.host.replace(self.slot, serial="HALF", capacity=SMALL // 2)
        self.assert_quarantined("the last drive in its slot had")
        self.ask("release", "HALF")
        self.host.run()
        self.assert_offered()

    def test_a_server_gets_another_size_only_at_a_second_replace(self):
        self.start()
        self.slot.drive.tenant = None
        self.host.boot(self.slot, "tenant")
        self.host.replace(self.slot, serial="HALF", capacity=SMALL // 2)

        self.ask("replace", "HALF")
        self.host.run()
        shown = json.loads(self.ask("show", "HALF", "-f", "json"))
        self.assertEqual("quarantined", shown["state"])
        self.assertRegex(shown["waiting_for"], "quarantined: .*last drive in its slot")
        self.assertNotIn("device release", shown["waiting_for"])

        self.ask("replace", "tenant")
        self.host.run()
        self.assertEqual("in-use", self.record().status)

    def test_the_right_size_after_a_wrong_one_is_offered(self):
        self.start()
        self.host.replace(self.slot, serial="HALF", capacity=SMALL // 2)
        self.host.replace(self.slot, serial="RIGHT", capacity=SMALL)
        self.assert_offered()

    def test_a_new_drive_is_compared_with_its_own_class(self):
        self.start(classes=("CUSTOM_A", "CUSTOM_A", "CUSTOM_B"))
        self.host.tenancy(self.slot)
        with self.host.reconciler.ledger.writing() as tables:
            # As if their slots had always been empty.
            tables.connection.execute("DELETE FROM certificates WHERE serial != 'S0'")
        for slot in self.slots[1:]:
            self.host.replace(slot, serial=slot.address, capacity=2 * SMALL)
        self.assert_quarantined("others of its resource class", self.slots[1])
        self.assert_offered(self.slots[2])

    def test_a_configured_size_takes_the_predecessors_place(self):
        self.start(f"expected_capacity_gb = {2 * SMALL / 1e9}")
        self.assert_quarantined("expected_capacity_gb")
        self.host.replace(self.slot, serial="LARGER", capacity=2 * SMALL)
        self.assert_offered()
