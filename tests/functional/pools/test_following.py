"""A pool follows its storage: its size, its mounts and the image cache on it."""

import contextlib
import os
import pathlib
from unittest import mock

from prometheus_client import parser

from testbed.embedded import faults, pools


class MeasuredPool(pools.PoolCloud):
    def setUp(self):
        super().setUp()
        self.metrics = self.state_dir / "nova-pool.prom"
        self.flags(group="pcicare", metrics_file=str(self.state_dir / "nova.prom"))
        self.add_hosts("host1")
        self.add_hosts("host2", mount="second")
        # Two mount points of one directory.
        self.second = pathlib.Path(self.mounts["host2"])
        self.second.rmdir()
        self.second.symlink_to(self.mounts["host1"])
        self.create_pool("--host=host1,host2", "--reserved=8", on="host1")
        self.refresh("host1", "host2")

    @contextlib.contextmanager
    def unmounted(self):
        """Host2 sees its bare mount point, on a root disk of 20 GB."""
        self.second.unlink()
        self.second.mkdir()
        with mock.patch.object(self, "storage_gb", 20):
            yield
        self.second.rmdir()
        self.second.symlink_to(self.mounts["host1"])

    def size(self):
        return self.inventory_of("pool")["total"]

    def reserve(self):
        return self.inventory_of("pool")["reserved"]

    def shown_problems(self, on=None):
        return " ".join(self.pool_command("show", on=on)["problems"])

    def image_cache(self, host, size, directory="_base"):
        self.flags(group="workarounds", reserve_disk_resource_for_image_cache=True)
        self.flags(group="image_cache", subdirectory_name=directory)
        manager = self.computes[host].driver.image_cache_manager
        with mock.patch.object(manager, "get_disk_usage", return_value=size * 2**30):
            self.refresh(host)

    def gauges(self):
        families = parser.text_string_to_metric_families(self.metrics.read_text())
        return {
            family.name.removeprefix("nova_pcicare_pool_"): family.samples[0].value
            for family in families
        }


class Size(MeasuredPool):
    def test_a_measured_pool_grows_and_shrinks(self):
        self.storage_gb = 1000
        self.periodic("host2")
        server = self.launch(500)
        self.storage_gb = 100
        self.periodic("host1")
        self.assertEqual((508, 8), (self.size(), self.reserve()))
        self.assertIn("more allocated than its storage", self.shown_problems())
        self.delete(server)
        self.launch(1, expect="ERROR")
        self.periodic("host1")
        self.assertEqual((100, ""), (self.size(), self.shown_problems()))

        for self.storage_gb, expected in (5, (5, 5)), (0, (5, 5)), (900, (900, 8)):
            self.periodic("host1")
            self.assertEqual(expected, (self.size(), self.reserve()))
        self.storage_gb = 905
        with faults.placement_requests() as seen:
            self.periodic("host1")
            self.periodic("host2")
        self.assertEqual({"GET"}, {verb for verb, _ in seen})

    def test_a_limit_for_one_disk_outlasts_a_change_of_size_and_traps_none(self):
        self.launch(30)
        self.assertIn(
            "one of 30 GB", self.pool_command("create", "pool", "--max-disk=20")
        )
        self.assertEqual(50, self.create_pool("--max-disk", "50G")["max_disk_gb"])
        for self.storage_gb in 50, 40, 1000:
            self.periodic("host1")
        self.launch(51, expect="ERROR")
        self.create_pool("--max-disk=0")
        self.launch(51)

    def test_a_given_size_stays_and_a_mismatch_is_reported(self):
        self.create_pool("--size=70")
        for self.storage_gb in 1000, 30:
            self.create_pool("--host=host1", on="host1")
            self.periodic("host1")
            self.assertEqual(70, self.size())
            for said in (
                self.problems("host1"),
                self.shown_problems(on="host1"),
                self.finding("host1"),
            ):
                self.assertRegex(said, f"size of 70 GB, but .* {self.storage_gb} GB")

        self.create_pool("--size", " Auto", on="host1")
        self.storage_gb = 50
        self.refresh("host1")
        self.assertEqual((50, ""), (self.size(), self.problems("host1")))

    def test_the_image_cache_is_reserved_once_on_top_of_the_operators_reserve(self):
        self.image_cache("host1", 30)
        self.image_cache("host2", 30)
        self.assertEqual(38, self.reserve())
        self.launch(41, expect="ERROR")
        self.create_pool("--allocation-ratio=1", on="host1")
        self.assertEqual(38, self.reserve())
        self.image_cache("host2", 5, "_base_host2")
        self.assertEqual(43, self.reserve())
        self.image_cache("host1", 0)
        self.assertEqual(13, self.reserve())

        self.create_pool("--reserved=1")
        self.image_cache("host1", 100)
        self.assertEqual(78, self.reserve())
        self.image_cache("host1", 2)
        self.assertEqual(3, self.reserve())


class Mounts(MeasuredPool):
    def test_a_host_that_has_lost_its_mount_takes_no_server(self):
        server = self.launch(10, "host1")
        with self.unmounted():
            # Before any periodic task, the host itself refuses.
            with faults.preferring("host2"):
                self.assertEqual("host1", self.host_of(self.launch(30)))
            self.live_migrate(server, "host2")
            self.migrate(server, "host2", expect=None)
            self.assertEqual("host1", self.host_of(server))

            self.restart("host2")
            refused = self.launch(1, "host2", expect="ERROR")
            self.assertIn("No valid host", refused["fault"]["message"])
            self.assertEqual((78, []), (self.size(), os.listdir(self.second)))
            self.assertIn("Check the mount", self.problems("host2"))
            self.assertIn("host2 has lost the pool's storage", self.shown_problems())
            self.assertIn("on other storage", self.finding("host2"))
            self.assertEqual(0, self.gauges()["storage_present"])

        self.periodic("host2")
        self.launch(1, "host2")
        self.assertEqual("", self.problems("host2") + self.shown_problems())
        self.assert_usage(pool=41)

    def test_a_lost_mount_is_published_though_novas_own_update_fails(self):
        driver = self.computes["host2"].driver
        with (
            self.unmounted(),
            mock.patch.object(driver, "get_available_resource", side_effect=OSError),
        ):
            self.periodic("host2")
        self.assertIn("host2 has lost", self.shown_problems())

    def test_storage_that_was_replaced_on_purpose(self):
        (self.second / "pcicare-storage-id").unlink()
        self.periodic("host2")
        self.assertIn("--new-storage", self.problems("host2"))
        self.assertIn("--new-storage", self.pool_command("create", "pool", on="host1"))

        self.create_pool("--new-storage", on="host1")
        for host in "host1", "host2":
            self.periodic(host)
            self.launch(1, host)
        self.assertEqual("", self.shown_problems())

    def test_a_host_on_the_storage_that_has_not_joined_is_reported(self):
        self.add_hosts("new")
        self.add_hosts("local", mount="local")
        shown = self.pool_command("show")
        self.assertEqual(["new"], shown["hosts_not_joined"])
        self.assertIn("new is on the pool's storage", shown["problems"][0])
        self.assertIn("on new: This host has not joined", self.stdlog.logger.output)
        self.assertIn("has not joined pool pool", self.finding("new"))
        self.assertEqual("", self.problems("local") + self.finding("local"))

        self.create_pool("--host=new")
        self.refresh("new")
        self.assertEqual(
            "", self.problems("new") + self.finding("new") + self.shown_problems()
        )


class Watching(MeasuredPool):
    def test_observe_only_reports_and_writes_nothing(self):
        server = self.launch(10, "host1")
        self.flags(group="pcicare", observe_only=True)
        self.add_hosts("new")
        self.set_disks(server)
        before = self._get_all_providers()

        self.storage_gb = 1000
        self.image_cache("host1", 30)
        self.assertIn("holds 1000 GB", self.problems("host1"))
        self.settings["host1"] = "none"
        self.refresh("host1")
        self.assertIn("It would leave its pool", self.problems("host1"))
        self.assertIn("has not joined", self.problems("new"))
        self.assertNotIn("PCICARE", str(self._get_provider_traits(self.uuids["new"])))
        with self.unmounted():
            self.periodic("host2")
            self.assertIn("Check the mount", self.problems("host2"))
            # Each write would have raised a provider's generation.
            self.assertEqual(before, self._get_all_providers())
            self.assertEqual([], os.listdir(self.second))
            self.assertIsNone(
                self.computes["host2"].driver.pcicare_pool.member.monitor.refusal()
            )

    def test_metrics(self):
        self.launch(10, "host1")
        self.periodic("host1")
        gauges = self.gauges()
        self.assertGreater(gauges.pop("last_check_timestamp_seconds"), 0)
        sizes = {"capacity": 70, "allocated": 10, "storage_size": 78, "storage_used": 1}
        expected = {f"{name}_bytes": size * 2**30 for name, size in sizes.items()}
        expected |= {"joined": 1, "problems": 0, "storage_present": 1}
        self.assertEqual(expected, gauges)

        self.add_hosts("new")
        self.assertEqual((0, 1), (self.gauges()["joined"], self.gauges()["problems"]))
        self.add_hosts("local", mount="local")
        self.assertFalse(self.metrics.exists())
