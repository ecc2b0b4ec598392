import testscenarios

from testbed.embedded import cloud, old_nova, release_paths

load_tests = testscenarios.load_tests_apply_scenarios

PATHS = [(path.__name__, {"release": path}) for path in release_paths.ALL]
KINDS = [(kind, {"DEVICE_TYPE": f"type-{kind}"}) for kind in ("PCI", "PF")]


class ReleaseTest(cloud.JudgedCloud):
    OPTIONS = {"clean_new_devices": False, "erase_delay": ["evacuate:0"]}
    scenarios = testscenarios.multiply_scenarios(PATHS, KINDS)

    def test_the_drive_comes_back_clean(self):
        (drive,) = self.add_host("host1")
        self.add_host("host2")
        before = self.inventory(drive), self.traits(drive)

        self.release(self)

        self.assert_comes_back(drive)
        self.periodic()
        self.settle()
        self.assertEqual(before, (self.inventory(drive), self.traits(drive)))
        self.assertEqual(1, drive.erasures)


class StockReleaseTest(cloud.Cloud):
    DRIVER = cloud.STOCK
    scenarios = PATHS

    def test_the_drive_is_stranded(self):
        (drive,) = self.add_host("host1")
        self.add_host("host2")

        self.release(self)

        self.wait_until(lambda: not self.used(drive), "the allocation to go")
        self.periodic()
        # Before one-time use, it is offered to the next tenant as it is.
        self.assertEqual(int(old_nova.HAS_ONE_TIME_USE), self.reserved(drive))
        self.assertIsNotNone(drive.tenant)
