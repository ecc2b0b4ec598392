"""Never dirty. Each story runs on stock nova too, where it must go wrong."""

import time

from nova.objects import host_mapping
import testscenarios

from testbed.embedded import cloud, faults

load_tests = testscenarios.load_tests_apply_scenarios


class HandoverTest(cloud.Cloud):
    scenarios = [
        ("plugin", {"DRIVER": cloud.PLUGIN}),
        ("stock", {"DRIVER": cloud.STOCK}),
    ]
    # A drive stays dirty, as it would during a long erase.
    OPTIONS = {"clean_new_devices": False, "erase_delay": ["delete:999", "move:999"]}

    def assert_only_stock_hands_over(self):
        handovers = self.judge.dirty_handovers
        self.assertEqual(self.DRIVER == cloud.STOCK, bool(handovers), handovers)

    def clean(self, drive):
        if self.DRIVER == cloud.PLUGIN:
            self.wait_for(drive, "dirty")
            self.ask("clean", drive, "--wait")
        else:
            drive.path.write_bytes(b"")  # the operator's own workflow
            self.set_inventory(drive, reserved=0)

    def test_a_resize_on_the_same_host(self):
        drives = self.add_host(drives=4)
        servers = {
            self.drives_of(s)[0].address: s for s in [self.boot() for _ in drives]
        }
        server = servers[drives[1].address]
        # Whichever end of the free drives stock nova takes, it is a dirty one.
        for drive in (drives[0], drives[2], drives[3]):
            self.delete(servers[drive.address])
        self.clean(drives[2])

        self.resize(server, self.flavor(vcpus=2), expect=None)

        self.assert_only_stock_hands_over()
        if self.DRIVER == cloud.PLUGIN:
            self.act(server, "confirmResize", expect="ACTIVE")
            self.restart()

    def test_allocations_that_cannot_be_read_during_a_build(self):
        (drive,) = self.add_host()
        self.delete(self.boot())
        self.clean(drive)
        # The first read is the scheduler's.
        with faults.placement_answers(503, "GET", "^/allocations/", after=1, times=1):
            first = self.boot(expect=None)
        self.delete(first)

        self.boot(expect=None)

        self.assert_only_stock_hands_over()

    def test_an_unreserve_while_in_use(self):
        (drive,) = self.add_host()
        server = self.boot()
        self.set_inventory(drive, reserved=0)
        self.delete(server)

        self.boot(expect=None)

        self.assert_only_stock_hands_over()

    def test_an_unreserve_while_dirty(self):
        (drive,) = self.add_host()
        self.delete(self.boot())
        self.set_inventory(drive, reserved=0)

        self.boot(expect=None)

        self.assert_only_stock_hands_over()

    def test_device_spec_removed_and_restored(self):
        (drive,) = self.add_host()
        self.delete(self.boot())
        self.offer()
        self.restart()
        self.assertIsNone(self.provider(drive))
        self.offer(self.spec | self.TAGS)
        self.restart()
        self.assert_next_tenant_is_kept_off(drive, "held")

    def test_device_spec_removed_while_in_use_and_restored(self):
        (drive,) = self.add_host()
        server = self.boot()
        self.offer()
        self.restart()
        self.act(server, "reboot", {"type": "HARD"}, expect="ACTIVE")
        self.delete(server)
        self.periodic()
        self.offer(self.spec | self.TAGS)
        self.restart()
        self.assert_next_tenant_is_kept_off(drive, "held")

    def test_a_drive_missing_over_a_restart(self):
        (drive,) = self.add_host()
        self.delete(self.boot())
        hardware = self.judge.connections["host1"].pci_info.devices
        pulled = hardware.popitem()
        self.restart()
        hardware.update([pulled])
        self.restart()
        self.assert_next_tenant_is_kept_off(drive, "held")

    def test_the_compute_service_deleted(self):
        (drive,) = self.add_host()
        self.delete(self.boot())
        self.stop("host1")
        (service,) = self.api.get_services(binary="nova-compute")
        self.api.api_delete(f"/os-services/{service['id']}")
        self.start("host1")
        self.periodic()
        host_mapping.discover_hosts(self.cell_context(), by_service=True)
        self.assert_next_tenant_is_kept_off(drive)

    def test_the_resource_class_changed(self):
        (drive,) = self.add_host()
        self.delete(self.boot())
        for resource_class in ("other", "drive"):
            self.offer(self.spec | self.TAGS | {"resource_class": resource_class})
            self.restart()
        self.assert_next_tenant_is_kept_off(drive)

    def assert_next_tenant_is_kept_off(self, drive, state="dirty"):
        """It is held if nova's records of its use went with its provider."""
        self.assertEqual(self.DRIVER == cloud.PLUGIN, bool(self.reserved(drive)))
        self.boot(expect=None)
        self.assert_only_stock_hands_over()
        if self.DRIVER == cloud.PLUGIN:
            self.wait_for(drive, state)
            self.ask("release" if state == "held" else "clean", drive)
            self.assert_comes_back(drive)


class StaleRowTest(cloud.Cloud):
    scenarios = HandoverTest.scenarios
    OPTIONS = HandoverTest.OPTIONS

    def test_migrate_shelve_and_unshelve(self):
        clean, _ = self.add_host("host3", drives=2)
        self.set_inventory(clean, reserved=1)
        self.delete(self.boot())
        self.set_inventory(clean, reserved=0)
        self.add_host("host1")
        self.add_host("host2", first_slot=1)
        server = self.boot("host1")
        self.act(self.migrate(server, "host2"), "confirmResize", expect="ACTIVE")
        if self.DRIVER == cloud.PLUGIN:
            # Or it would drop the stale claim, and leave the backstop untested.
            self.reconciler("host2").run_pass = lambda: time.sleep(0.1)
        self.act(server, "shelve", expect="SHELVED_OFFLOADED")

        self.act(server, "unshelve", {"host": "host3"}, expect="ACTIVE")

        handovers = self.judge.dirty_handovers
        self.assertEqual(self.DRIVER == cloud.STOCK, bool(handovers), handovers)
