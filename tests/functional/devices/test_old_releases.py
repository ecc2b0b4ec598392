"""One-time use on a nova that lacks it, and moves on a placement before 14."""

import fixtures
import testscenarios

from nova_pcicare import errors
from nova_pcicare.boundary import patching
from nova_pcicare.devices import traits
from testbed.embedded import backport, cloud, faults, old_nova, release_paths

load_tests = testscenarios.load_tests_apply_scenarios


class OldCloud(cloud.JudgedCloud):
    OPTIONS = {"clean_new_devices": False, "erase_delay": ["evacuate:0"]}

    def setUp(self):
        if old_nova.HAS_ONE_TIME_USE:
            self.skipTest("This nova has one-time use of its own.")
        super().setUp()

    def stock(self, drive):
        inventory = self.inventory(drive)
        return inventory["total"], inventory["reserved"], self.used(drive)


class StockTest(cloud.Cloud):
    DRIVER = cloud.STOCK

    def test_only_a_nova_with_one_time_use_heeds_the_tag(self):
        (drive,) = self.add_host()
        self.boot()
        self.assertEqual(int(old_nova.HAS_ONE_TIME_USE), self.reserved(drive))


class OneTimeUseTest(OldCloud):
    def test_the_tag_is_read_as_people_type_it(self):
        for number, typed in enumerate(("yes", "True", " on ", True)):
            self.offer(self.spec | {"one_time_use": typed})
            (drive,) = self.add_host(f"h{number}")
            self.boot(f"h{number}")
            self.assertEqual(1, self.reserved(drive), typed)

    def test_settings_that_a_newer_nova_refuses(self):
        def refusal(host, **hardware):
            error = self.assertRaises(
                errors.SettingsError, self.add_host, host, **hardware
            )
            return str(error)

        self.offer(self.spec | {"one_time_use": "sometimes"})
        self.assertIn("one_time_use cannot be 'sometimes'", refusal("h1"))
        self.offer({"product_id": "1515"} | self.TAGS)
        self.DEVICE_TYPE = "type-PF"
        self.assertIn("it is a virtual function", refusal("h2", virtual_functions=1))
        self.flags(group="pci", report_in_placement=False)
        self.assertIn("report_in_placement: it is off", refusal("h3"))

    def test_the_standard_trait_is_used_once_placement_has_it(self):
        (drive,) = self.add_host()
        tags = traits.OF_ONE_TIME_USE
        self.assertEqual({traits.CUSTOM_ONE_TIME_USE}, self.traits(drive) & tags)

        old_nova.teach_placement(traits.ONE_TIME_USE)
        self.restart()

        self.assertEqual({traits.ONE_TIME_USE}, self.traits(drive) & tags)

    def test_only_a_drive_that_was_used_while_the_plugin_was_off_is_held(self):
        drives = self.add_host(drives=2)
        self.settle()
        self.restart(driver=cloud.STOCK)
        server = self.boot()
        (used,) = self.drives_of(server)
        self.delete(server)
        self.assertEqual(0, self.reserved(used))

        self.restart()

        self.wait_for(used, "held", waiting_for="the plugin was off")
        self.assert_kept(used, server)
        self.assert_comes_back(*set(drives) - {used})

    def test_without_a_cleaner_it_is_reserved_for_each_tenant(self):
        self.cleaner_command = lambda host: ""
        (drive,) = self.add_host()
        for _ in range(2):
            self.delete(self.boot())
            self.assertEqual((1, 1, 0), self.stock(drive))
            drive.path.write_bytes(b"")  # the operator's own workflow
            self.set_inventory(drive, reserved=0)


class MoveTest(OldCloud):
    def setUp(self):
        super().setUp()
        self.drives = self.add_host("host1", drives=2)
        self.add_host("host2", drives=2)
        self.server = self.boot("host1", self.flavor(drives=2))

    def assert_reserved_and_in_use(self):
        self.assertEqual([(1, 1, 1)] * 2, list(map(self.stock, self.drives)))

    def test_the_drives_stay_reserved_all_through_a_move_and_its_revert(self):
        seen = set()

        def look(verb, path):
            if verb != "GET":
                seen.update(map(self.reserved, self.drives))

        with faults.placement_requests(before=look):
            self.migrate(self.server)
            self.assert_reserved_and_in_use()
            self.act(self.server, "revertResize", expect="ACTIVE")

        self.assert_reserved_and_in_use()
        self.assertEqual({1}, seen)
        self.assertNotIn("someone unreserved", self.stdlog.logger.output)

    def test_a_host_reverts_without_the_controller_hooks(self):
        self.migrate(self.server)
        patching.restore_classes()
        self.act(self.server, "revertResize", expect="ACTIVE")
        self.assertEqual(
            [[self.server["id"]]] * 2, [self.holders(drive) for drive in self.drives]
        )

    def test_without_the_controller_hooks_a_move_is_refused_with_no_harm(self):
        patching.restore_classes()
        self.api.api_post(
            f"/servers/{self.server['id']}/action",
            {"migrate": None},
            check_response_status=[202, 400, 500],
        )
        shown = self.rested(self.server, "ACTIVE")
        self.assertEqual("host1", shown["OS-EXT-SRV-ATTR:host"])
        self.assert_reserved_and_in_use()

    def test_no_other_consumer_is_let_onto_a_reserved_drive(self):
        drive, client = self.drives[0], self.computes["host1"].manager.reportclient
        claim = {
            "allocations": {self.provider(drive): {"resources": {"CUSTOM_DRIVE": 1}}},
            "consumer_generation": None,
            "project_id": "another",
            "user_id": "another",
        }
        url = f"/allocations/{cloud.IMAGE}"
        self.assertEqual(409, client.put(url, claim, version="1.28").status_code)

        self.run_command("pause")
        self.delete(self.server)
        self.assertEqual(409, client.put(url, claim, version="1.28").status_code)
        self.assertEqual((1, 1, 0), self.stock(drive))

    def test_a_spare_unit_that_was_left_behind_is_taken_away(self):
        self.set_inventory(self.drives[0], total=2)
        self.periodic()
        self.assert_reserved_and_in_use()

    def holders(self, drive):
        url = f"/resource_providers/{self.provider(drive)}/allocations"
        return list(self.placement.get(url).body["allocations"])


class BackportTest(OldCloud):
    scenarios = [(path.__name__, {"release": path}) for path in release_paths.ALL]

    def test_the_drive_comes_back_clean(self):
        self.useFixture(backport.OneTimeUse())
        stand_in = "nova_pcicare.devices.hooks.updates.UpdateHooks._stand_in_for_nova"
        standing_in = self.useFixture(fixtures.MockPatch(stand_in)).mock
        (drive,) = self.add_host("host1")
        self.add_host("host2")

        self.release(self)

        self.assert_comes_back(drive)
        standing_in.assert_not_called()
        self.assertIn(traits.ONE_TIME_USE, self.traits(drive))
