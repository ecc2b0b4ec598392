"""A resize that failed or was reverted does not steer the server's later moves."""

import os
import random
from unittest import mock

from nova import context, exception, objects
from nova.scheduler import manager as scheduler

from nova_pcicare.boundary import patching
from nova_pcicare.services import controller
from testbed.embedded import cloud, old_nova

HOSTS = ("host1", "host2", "host3")


def shape_of(spec):
    drives = sum(request.count for request in spec.pci_requests.requests)
    return spec.flavor.vcpus, drives, bool(spec.numa_topology)


class Stories(cloud.JudgedCloud):
    OPTIONS = cloud.Cloud.OPTIONS | {"erase_delay": "evacuate:0"}

    def setUp(self):
        super().setUp()
        self.flags(allow_resize_to_same_host=False)
        for host in HOSTS:
            self.add_host(host, drives=2)
        self.shapes = {
            (vcpus, drives, False): self.flavor(drives, vcpus)
            for vcpus, drives in ((1, 0), (2, 1), (3, 2))
        }
        self.shape = 2, 1, False
        self.server = self.boot("host1", self.shapes[self.shape])
        self.scheduled = []
        select = scheduler.SchedulerManager._select_destinations

        def watch(manager, context, spec, *args, **kwargs):
            self.scheduled.append(shape_of(spec))
            return select(manager, context, spec, *args, **kwargs)

        self.patch(scheduler.SchedulerManager, "_select_destinations", watch)

    def stored(self):
        admin = context.get_admin_context()
        return objects.RequestSpec.get_by_instance_uuid(admin, self.server["id"])

    def allocated(self):
        parts = self._get_allocations_by_server_uuid(self.server["id"]).values()
        vcpus, drives = (
            sum(part["resources"].get(name, 0) for part in parts)
            for name in ("VCPU", "CUSTOM_DRIVE")
        )
        return vcpus, drives, False

    def fail_a_resize(self, shape):
        error = exception.InstanceFaultRollback(exception.ResizeError(reason="no ssh"))
        driver = "nova.virt.libvirt.LibvirtDriver"
        with mock.patch(f"{driver}.migrate_disk_and_power_off", side_effect=error):
            self.resize(self.server, self.shapes[shape], expect="ACTIVE")
        self.wait_until(lambda: self.allocated() == self.shape, "its allocation")

    def revert_a_resize(self, shape):
        self.resize(self.server, self.shapes[shape])
        self.act(self.server, "revertResize", expect="ACTIVE")


class WithHooks(Stories):
    def _setup_services(self):
        controller.install()
        self.addCleanup(patching.restore_classes)
        super()._setup_services()

    @old_nova.needs_live_migration
    def test_generated_sequences_of_resizes_that_fail_or_are_reverted(self):
        self.random = random.Random(int(os.environ.get("SPEC_SOAK_SEED", "1")))
        resizes = [self.fail_a_resize, self.revert_a_resize, self.confirm_a_resize]
        moves = [self.migrate_cold, self.migrate_live, self.evacuate, self.unshelve]
        for _ in range(int(os.environ.get("SPEC_SOAK_ROUNDS", "1"))):
            for move in self.random.sample(moves, len(moves)):
                for resize in self.random.choices(resizes, [3, 3, 1], k=2):
                    resize(
                        self.random.choice(sorted(self.shapes.keys() - {self.shape}))
                    )
                    self.assert_allocated()
                    if resize != self.fail_a_resize:
                        self.assertEqual(self.shape, shape_of(self.stored()))
                self.scheduled.clear()

                move()

                self.assertEqual({self.shape}, set(self.scheduled))
                self.assertEqual(self.shape, shape_of(self.stored()))
                self.assert_allocated()

    def assert_allocated(self):
        self.wait_until(
            lambda: self.allocated() == self.shape,
            lambda: f"{self.shape}, not {self.allocated()}",
        )
        drives = self.drives_of(self.server)
        self.assertEqual([1] * self.shape[1], list(map(self.used, drives)))
        others = [one for one in self.judge.drives.values() if one not in drives]
        self.wait_until(lambda: not any(map(self.reserved, others)), "the other drives")

    def confirm_a_resize(self, shape):
        self.resize(self.server, self.shapes[shape])
        self.act(self.server, "confirmResize", expect="ACTIVE")
        self.shape = shape

    def migrate_cold(self):
        self.migrate(self.server)
        self.act(self.server, "confirmResize", expect="ACTIVE")

    def migrate_live(self):
        self.live_migrate(self.server)
        self.assertEqual("completed", self.migrations(self.server)[-1]["status"])

    def evacuate(self):
        source = self.show(self.server)["OS-EXT-SRV-ATTR:host"]
        self.take_down(source)
        self.act(self.server, "evacuate", {}, "ACTIVE")
        self.start(source)

    def unshelve(self):
        self.act(self.server, "shelve", expect="SHELVED_OFFLOADED")
        self.act(self.server, "unshelve", expect="ACTIVE")

    def test_a_row_that_stock_nova_has_spoilt(self):
        spec = self.stored()
        spec.pci_requests = objects.InstancePCIRequests(requests=[])
        cell = objects.InstanceNUMACell(id=0, cpuset={0}, pcpuset=set(), memory=1 << 30)
        spec.numa_topology = objects.InstanceNUMATopology(cells=[cell])
        spec.save()

        self.migrate_cold()

        self.assertEqual([self.shape] * 2, [*self.scheduled, shape_of(self.stored())])
        self.assert_allocated()


class WithoutHooks(Stories):
    def test_a_revert_leaves_the_other_flavors_drives(self):
        self.revert_a_resize((1, 0, False))
        self.assertEqual((2, 0, False), shape_of(self.stored()))

    def test_after_a_failure_a_move_is_scheduled_for_the_other_flavor(self):
        self.fail_a_resize((1, 0, False))
        self.act(self.server, "shelve", expect="SHELVED_OFFLOADED")
        self.act(self.server, "unshelve")
        self.assertEqual((1, 0, False), self.scheduled[-1])
