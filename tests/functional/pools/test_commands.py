"""nova-pcicare pool commands, and the status checks of a pool."""

import uuid

from nova_pcicare.cli import status_checks as status
from testbed.embedded import pools


class PoolCommands(pools.PoolCloud):
    def test_create_measures_the_storage_and_can_be_repeated(self):
        self.add_hosts("host1", "host2")
        self.launch(2, "host1")

        made = self.create_pool("--host", " HOST1 ", "--reserved=1", on="host1")
        self.assertEqual((78, True), (made["total_gb"], made["measured"]))
        self.assertEqual(made["total_gb"] - 1, made["capacity_gb"])
        self.assertEqual(["host1"], made["hosts_not_joined"])
        self.refresh("host1")

        zone = self.add_zone("host2")
        self.storage_gb = 5
        for _ in range(2):
            self.create_pool(
                "--aggregate", zone["uuid"], "--size=5G", "--allocation-ratio=2"
            )
        self.refresh("host2")
        shown = self.pool_command("show", on="host2")
        expected = {"uuid": made["uuid"], "hosts": ["host1", "host2"], "problems": []}
        expected |= {"reserved_gb": 1, "capacity_gb": 8, "allocated_gb": 2}
        self.assertEqual(expected, {name: shown[name] for name in expected})
        self.assertGreater(shown["storage_used_gb"], 0)
        self.assertIn(
            "2 GB are allocated", self.refused("pool", "--allocation-ratio=.3")
        )

    def refused(self, *arguments):
        before = self._get_all_providers()
        error = self.pool_command("create", *arguments)
        self.assertEqual(before, self._get_all_providers())
        return error

    def test_bad_input_changes_nothing(self):
        self.add_hosts("host1")
        for arguments, fix in (
            (["pool", "--size=78"], "needs --host or --aggregate"),
            (["pool", "--host=host1"], "or give --size"),
            (["pool", "--size=78", "--host=host1,a&b=c"], "a&b=c"),
            (["pool", "--size=78", f"--aggregate={uuid.uuid4()}"], "no members"),
            (["pool", "--size=78", "--host=host1", "--reserved=78"], "has no room"),
            (["host1", "--size=78"], "is not a disk pool"),
            (["pool", "--size=auto", "--host=host1"], "none of the pool's"),
        ):
            self.assertIn(fix, self.refused(*arguments))
        self.assertIn("pool create", self.pool_command("show"))

    def test_show_and_the_status_checks_say_what_is_amiss(self):
        self.add_hosts("host1", "host2")
        self.add_hosts("stray", mount="local")
        self.add_hosts("behind")
        self.create_pool("--size=1000T", "--host=host1,host2,stray,behind")
        self.refresh("host1", "host2", "stray")
        self.assertRegex(
            " ".join(sorted(self.pool_command("show", on="host1")["problems"])),
            "has a size of 1024000 GB.*storage of stray is not.*behind still counts",
        )
        self.assertIn("1024000 GB", self.finding("host1"))

        self.create_pool("--size=78")
        self.assertIn("on other storage", self.finding("stray"))
        self.assertEqual("", self.finding("host1"))
        self.assertEqual("", self.finding("host1", status.UninstallChecks))
        self.launch(1, "host1")
        self.assertIn("= none", self.finding("host1", status.UninstallChecks))
        self.settings["host1"] = "none"
        self.periodic("host1")
        self.assertEqual("", self.finding("host1", status.UninstallChecks))

    def test_list_remove_hosts_and_delete(self):
        self.add_hosts("host1", "host2", "host3")
        self.assertEqual([], self.pool_command("list"))
        zone = self.add_zone("host3")
        self.create_pool("--host=host1,host2", "--aggregate", zone["uuid"], on="host1")
        self.refresh("host1", "host2", "host3")
        self.launch(10, "host1")
        self.launch(5, "host3")
        (listed,) = self.pool_command("list")
        expected = {"name": "pool", "host_count": 3, "allocated_gb": 15}
        self.assertEqual(expected, {name: listed[name] for name in expected})

        before = self._get_all_providers()
        for arguments, fix in (
            (["delete", "pool"], "still has hosts: host1, host2, host3"),
            (["remove-host", "pool", "hots2"], "Did you mean host2?"),
            (["delete", "host1"], "No pool is called host1"),
            (["remove-host", "pool"], "or give --all"),
            (["remove-host", "pool", "host1", "--all"], "--all alone"),
            (["remove-host", "pool", "host1,typo"], "typo does not name"),
            (["remove-host", "pool", "host1", "host3"], zone["uuid"]),
        ):
            self.assertIn(fix, self.pool_command(*arguments))
        self.assertEqual(before, self._get_all_providers())

        for form in ["HOST1"], ["--host", "host1"]:
            shown = self.pool_command("remove-host", "Pool", *form)
            (problem,) = shown["problems"]
            self.assertIn("host1 was removed", problem)
        self.periodic("host1")
        self.assert_usage(host1=10, pool=5)
        self.pool_command("remove-host", "pool", "--all")
        self.assertIn("still holds 5 GB", self.pool_command("delete", "pool"))
        self.periodic("host3")
        self.assertEqual("pool", self.pool_command("delete", "pool")[0]["name"])

        # Host2 has no disk to take back, and had not yet left.
        del self.uuids["pool"]
        for host in ("host1", "host2", "host3") * 2:
            self.periodic(host)
        self.launch(1, "host2")
        self.assert_usage(host1=10, host2=1, host3=5)
        self.assertEqual([], self.pool_command("list"))
        for host, provider in self.uuids.items():
            self.assertEqual("", self.problems(host))
            self.assertNotIn("PCICARE", str(self._get_provider_traits(provider)))
        self.assertEqual(
            [zone["uuid"]], self._get_provider_aggregates(self.uuids["host3"])
        )
