"""Baselines, health and sizes, from a tenant's departure to the ledger."""

import json

from tests.unit.devices.nvme_case import SMALL, NvmeHostTestCase


class BaselineTest(NvmeHostTestCase):
    def update_firmware(self):
        self.drive.firmware.slots[2] = "2.0"
        self.drive.firmware.activate(2)

    def test_an_operators_update_takes_one_command(self):
        self.start()
        self.update_firmware()
        self.ask("relearn", "S0")
        self.host.run()
        self.host.tenancy(self.slot)
        self.assert_offered()

    def test_a_quarantine_for_firmware_outlasts_a_release_but_not_a_relearn(self):
        self.start()
        self.update_firmware()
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
            tables.put(tables.get(self.slot.address).changed(baseline=older))
        self.update_firmware()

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
            self.drive.bytes_written += units * 512_000
            self.host.tenancy(self.slot, server)
        proof = json.loads(
            self.ask("certificate", "S0", "--server", "first", "-f", "json")
        )
        self.assertEqual(7 * 512_000, proof["health"]["tenant_bytes_written"])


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

        self.ask("replace", "HALF")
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
