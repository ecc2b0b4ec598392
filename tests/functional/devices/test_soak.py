from nova_pcicare.devices.audit import inquiry
from nova_pcicare.devices.copies.source import Source
from testbed import audit_judge
from testbed.embedded import cloud, soak


class SoakTest(soak.Soak):
    def test_a_short_soak_keeps_the_promises(self):
        verdict = self.soak(seed=1, operations=60)

        self.assertEqual(
            ([], [], []),
            (verdict.dirty_handovers, verdict.live_erases, verdict.stranded),
        )
        self.assertEqual([], verdict.false_answers)
        self.assertGreater(verdict.handovers, 10)

    def test_the_judge_sees_an_audit_that_vouches_for_anything(self):
        self.USES, self.OTHERS = {"boot": 1}, {}
        self.do_boot = lambda boot=self.do_boot: (boot(), self.do_audit())
        self.patch(inquiry.Answer, "status", 0)
        (first, *_) = self.soak(seed=1, operations=4).false_answers
        self.assertIn(audit_judge.FALSE_ERASED, first)

    def test_the_judge_sees_a_migration_that_copies_nothing(self):
        self.USES, self.OTHERS = {"boot": 1, "migrate": 2}, {}
        self.patch(Source, "copy", lambda source, report: None)
        (first, *_) = self.soak(seed=1, operations=60).live_erases
        self.assertIn("lost in migrate", first)

    def test_the_judge_sees_stock_novas_faults(self):
        self.DRIVER = cloud.STOCK
        self.USES, self.OTHERS = {"boot": 1, "delete": 1}, {"unreserve": 1}
        self.assertTrue(self.soak(seed=1, operations=60).dirty_handovers)
