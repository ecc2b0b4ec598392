"""Undoing a mistaken delete, and refusing moves that leave data behind."""

from unittest import mock

from nova.scheduler import utils as scheduler_utils
from nova.tests.functional.api import client

from nova_pcicare.devices import traits
from testbed.embedded import faults, fleet

STRANGERS = "0e1d2c3b4a5968778695a4b3c2d1e0f9"


class GivenBack(fleet.FleetCloud):
    READABLE = True
    OPTIONS = {"clean_new_devices": False, "erase_delay": ["delete:3600"]}

    def delete_by_mistake(self, drives=1):
        self.deleted = self.boot("host1", self.flavor(drives))
        found = self.drives_of(self.deleted)
        self.delete(self.deleted)
        for drive in found:
            self.wait_for(drive, "dirty", "erase_delay")
        return found

    def give_back(self, drives, *words):
        self.operate("device", "give-back", self.deleted["id"], *words)
        for drive in drives:
            self.wait_until(
                lambda d=drive: traits.GIVEN_BACK in self.traits(d), "its trait"
            )

    def assert_no_trait_is_left(self):
        listed = f"/traits?name=startswith:{traits.KEPT_FOR}"
        self.wait_until(
            lambda: not self.placement.get(listed, version="1.6").body["traits"],
            "the project's trait to go",
        )

    def as_stranger(self):
        return mock.patch.object(self.api, "project_id", STRANGERS)

    def assert_got_the_data(self, server, drives):
        self.assertEqual(set(drives), set(self.drives_of(server)))
        self.assertEqual(
            {f"{d}: {self.deleted['id']} to {server['id']}" for d in drives},
            set(self.judge.dirty_handovers),
        )
        self.judge.dirty_handovers.clear()


class GivingBackTest(GivenBack):
    def test_the_projects_next_server_gets_its_drives_and_nobody_else_does(self):
        self.add_host(drives=3)
        drives = self.delete_by_mistake(2)
        self.give_back(drives)
        with self.as_stranger():
            self.boot()
            self.boot(expect="ERROR")
        # An emptier host, and a limit that leaves the drives out of the first answer.
        self.add_host("host2", drives=3)
        self.flags(group="scheduler", max_placement_results=1)
        self.boot(flavor=self.flavor(0))

        server = self.boot(flavor=self.flavor(2))

        self.assert_got_the_data(server, drives)
        self.assertEqual([1, 1], [self.inventory(drive)["total"] for drive in drives])
        self.assert_no_trait_is_left()
        self.delete(server)
        self.wait_for(drives[0], "dirty", "erase_delay")

    def test_a_stranger_cannot_claim_it_whatever_placement_says(self):
        (drive,) = self.add_host()
        self.give_back(self.delete_by_mistake())
        self.set_inventory(drive, total=2)
        with self.as_stranger():
            fault = self.boot(expect="ERROR")["fault"]["message"]
            self.assertIn("No valid host", fault)
            with mock.patch.object(traits, "GIVEN_BACK", "CUSTOM_NOT_SEEN"):
                self.set_inventory(drive, total=2, reserved=1)
                self.boot(expect="ERROR")
        self.assertIn("is given-back", self.stdlog.logger.output)
        self.periodic()
        self.assert_kept(drive, self.deleted)

    def test_it_outlasts_a_hold_a_restart_a_move_and_a_failed_build(self):
        self.add_host("host2")
        older = self.boot("host2")
        self.add_host(drives=2)
        (drive,) = self.delete_by_mistake()
        self.ask("hold", drive)
        self.restart()
        self.give_back([drive])
        self.restart()

        self.assertNotEqual([drive], self.drives_of(self.migrate(older)))
        with faults.spawn_fails():
            self.deleted = self.boot(expect="ERROR")
        self.wait_for(drive, "dirty", "next server")
        self.wait_until(lambda: traits.GIVEN_BACK in self.traits(drive), "its trait")
        self.judge.dirty_handovers.clear()

        self.assert_got_the_data(self.boot(), [drive])

    def test_a_build_is_not_lost_to_an_update_of_placement_by_the_host(self):
        self.add_host(drives=2)
        self.give_back(kept := self.delete_by_mistake())

        for updates in (99, 1):

            def claim(*args, real=scheduler_utils.claim_resources, **kwargs):
                if claims.call_count <= updates:  # noqa: B023
                    self.periodic()
                return real(*args, **kwargs)

            with mock.patch.object(
                scheduler_utils, "claim_resources", side_effect=claim
            ) as claims:
                server = self.boot()

        self.assert_got_the_data(server, kept)

    def test_a_server_gets_all_the_drives_of_one_deleted_server(self):
        self.add_host(drives=5)
        pairs = {}
        for self.deleted in [self.boot(flavor=self.flavor(2)) for _ in range(2)]:
            drives = self.drives_of(self.deleted)
            self.delete(self.deleted)
            for drive in drives:
                self.wait_for(drive, "dirty")
            self.give_back(drives)
            pairs[frozenset(drives)] = self.deleted

        self.boot()  # It is too small for either pair, and gets the clean drive.
        for _ in range(2):
            server = self.boot(flavor=self.flavor(2))
            drives = frozenset(self.drives_of(server))
            self.deleted = pairs.pop(drives)
            self.assert_got_the_data(server, drives)

    def test_it_is_erased_after_the_limit(self):
        (drive,) = self.add_host()
        self.delete_by_mistake()
        self.operate("device", "give-back", drive.serial, "--for", "1 Second")
        self.assert_comes_back(drive)
        self.assertNotIn(traits.GIVEN_BACK, self.traits(drive))

    def test_the_projects_trait_lasts_only_while_it_is_needed(self):
        (drive,) = self.add_host()
        for erases in (1, 2):
            self.give_back(self.delete_by_mistake())
            self.operate("device", "clean", drive.serial, "--yes")
            self.assert_comes_back(drive, erases)
            self.assert_no_trait_is_left()

    def test_a_drive_that_was_away_is_held_instead(self):
        (drive,) = self.add_host()
        self.give_back(self.delete_by_mistake())
        address = drive.address
        self.arrange({drive: None})
        self.wait_until(
            lambda: self.rows("device", "list")[0]["present"] is False, "it"
        )
        self.arrange({drive: address})

        self.wait_for(drive, "held")

        said = self.operate("device", "give-back", drive.serial, status=1)
        self.assertIn("not known to hold just what its last server left", said)


class WithoutHooksTest(GivenBack):
    CONTROLLER_HOOKS = False

    def test_it_goes_to_nobody(self):
        (drive,) = self.add_host()
        self.give_back(self.delete_by_mistake())
        self.boot(expect="ERROR")
        self.assert_kept(drive, self.deleted)


class RefusedMovesTest(fleet.FleetCloud):
    def test_a_drive_that_has_no_allocation_counts_too(self):
        self.flags(group="pcicare", refuse_moves=["shelve"])
        (drive,) = self.add_host()
        server = self.boot()
        url = f"/allocations/{server['id']}"
        allocations = self.placement.get(url, version="1.28").body
        del allocations["allocations"][self.provider(drive)]
        self.placement.put(url, allocations, version="1.28")

        error = self.assertRaises(
            client.OpenStackApiException, self.act, server, "shelve"
        )

        self.assertEqual(403, error.response.status_code)

    def test_only_the_listed_moves_of_servers_with_such_devices_are_refused(self):
        self.flags(group="pcicare", refuse_moves=["Resize", "live_migrate", " shelve"])
        self.add_host(drives=2)
        server = self.boot()

        for action in (
            {"resize": {"flavorRef": self.flavor(vcpus=2)}},
            {"os-migrateLive": {"host": None, "block_migration": "auto"}},
            {"shelve": None},
        ):
            error = self.assertRaises(
                client.OpenStackApiException,
                self.api.post_server_action,
                server["id"],
                action,
            )
            self.assertEqual(403, error.response.status_code)
            self.assertIn("data on it would be lost", error.response.text)

        self.resize(self.boot(flavor=self.flavor(0)), self.flavor(0, vcpus=2))
        self.add_host("host2")
        self.migrate(server, "host2")
