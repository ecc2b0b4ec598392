"""``device list``, ``device show`` and ``capacity``, read from the archive."""

from tests.unit.devices import audit_case


class ListingsTest(audit_case.AuditTestCase):
    def setUp(self):
        super().setUp()
        model, slot, _ = self.add_host()
        self.add_host("host2", "C")
        model.boot(slot, "tenant")
        for host in ("host1", "host2"):
            self.collect(host)

    def read(self, *words, **expected):
        """As someone who has no ledger."""
        return self.rows(*words, *self.archive, host="reader", **expected)

    def test_they_answer_as_the_host_did_and_say_how_old_that_is(self):
        listed = [row | {"host": "host1"} for row in self.rows("device", "list")]
        shown, counted = self.rows("device", "show", "A"), self.rows("capacity")

        with audit_case.days_later(3):
            self.assertEqual(listed, self.read("device", "list", "--host", "HOST1"))
        self.assertIn("3 days ago", self.err)
        self.assertEqual(counted, self.read("capacity", "--host", "host1"))
        for name in (" a ", "tenant"):
            found = self.read("device", "show", name)
            self.assertIn(found.pop("collected_at"), self.err)
            self.assertEqual(shown, found)

    def test_a_name_must_mean_one_drive(self):
        for name, said in (("81:00.0", "several hosts"), ("Z", "No one-time-use")):
            self.command("device", "show", name, *self.archive, status=1)
            self.assertIn(said, self.err)
