"""The evidence pack of a project or a server."""

from nova_pcicare.devices.audit import page
from nova_pcicare.devices.rules.states import Cause
from tests.unit.devices import audit_case


class PackTest(audit_case.AuditTestCase):
    def setUp(self):
        super().setUp()
        self.model, self.slot, self.other = self.add_host()
        self.model.projects["stranger"] = "rivals"
        self.tenancy(self.model, self.slot, "ours")
        self.tenancy(self.model, self.slot, "stranger")
        self.keys = self.save("keys", self.command("certificate", "keys", "-f", "json"))

    def pack(self, *more, status=0):
        words = "audit", "--project", "project", "--html", *more
        return self.command(*words, status=status)

    def verify(self, source, status=0):
        words = "certificate", "verify", self.save("pack.html", source)
        return self.command(*words, "--key", self.keys, status=status)

    def test_it_is_verified_offline_from_hosts_and_from_the_archive(self):
        self.collect()
        for where in ((), self.archive):
            said = self.verify(self.pack(*where))
            self.assertIn("An erase, of level clear: drive A", said)
            self.assertIn("The pack finds: All erased.", said)

    def test_it_shows_nothing_of_a_tenant_that_got_the_drive_unerased(self):
        self.tenancy(self.model, self.other, "exposed", Cause.EVACUATE)
        self.command("device", "release", "B", "--trust", "--reason", "for the rivals")
        self.model.run()
        self.other.drive.tenant = None
        self.tenancy(self.model, self.other, "stranger")

        source = self.pack(status=3)

        self.assertIn("erased-after-reuse", source)
        self.assertNotIn("stranger", source)
        self.assertNotIn("rivals", source)
        self.assertIn("Not all erased: 1 of 2", self.verify(source))

    def test_a_summary_that_says_more_than_the_records_is_not_verified(self):
        self.model.boot(self.other, "running")
        source = self.pack(status=3)
        self.verify(source.replace("Not all erased", "All erased"), status=3)

        forged = page.embedded(source)
        erased, running = sorted(forged["rows"], key=lambda row: row["outcome"])
        running |= erased | {"server_uuid": "running"}
        running["claimed_at"] = forged["records"][-1]["time"]
        said = self.verify(page.of_pack(forged), status=3)
        self.assertIn("says erased, and no record in the pack shows that", said)

    def test_it_is_of_one_tenant(self):
        self.command("audit", "--serial", "A", "--html", status=1)
        self.assertIn("Give --server or --project", self.err)
