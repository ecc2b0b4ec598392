from unittest import mock

import fixtures
from nova import objects
from nova.objects import request_spec
from nova.tests import fixtures as nova_fixtures
import oslo_messaging

from nova_pcicare.boundary import patching
from nova_pcicare.request_specs import spec_fields
from testbed.embedded import controllers

REBUILD_HINT = "_nova_check_type"


def request_state(stored):
    data = stored["nova_object.data"]
    return {name for name in spec_fields.PER_REQUEST if data.get(name)} | {
        name for name in data["scheduler_hints"] if name.startswith("_nova")
    }


def as_an_old_release_left_it(data):
    retry = objects.SchedulerRetries.from_dict(
        None, {"num_attempts": 1, "hosts": [["host2", "host2"]]}
    )
    data.update(retry=retry.obj_to_primitive(), ignore_hosts=["host2"])
    data["scheduler_hints"][REBUILD_HINT] = ["rebuild"]
    forget_changes(data)


def forget_changes(tree):
    """Or nova would take the loaded spec for changed, and write it on any save."""
    if isinstance(tree, dict):
        tree.pop("nova_object.changes", None)
        tree = list(tree.values())
    for branch in tree if isinstance(tree, list) else ():
        forget_changes(branch)


class Stories(controllers.ControllerTestCase):
    def allocated_hosts(self, server):
        return [
            self._get_resource_provider_by_uuid(provider)["name"]
            for provider in self._get_allocations_by_server_uuid(server["id"])
        ]

    def rebuild_a_server_from_before_is_bfv(self):
        server = self.boot(host="host1")
        self.edit_stored_spec(server, lambda data: data.pop("is_bfv"))
        self._rebuild_server(server, self.image_with())
        return server

    def resize_past_a_failing_host_then_move_there(self):
        self._start_compute("host3")
        self.useFixture(nova_fixtures.HostNameWeigherFixture())
        self.scheduler_service.stop()
        self.start_service("scheduler")
        server = self.boot(host="host1")
        failing = self.computes["host2"].manager
        with mock.patch.object(failing, "_prep_resize", side_effect=OSError) as tried:
            self._resize_server(server, "2")
        self._confirm_resize(server)
        tried.assert_called_once()
        self.assertEqual("host3", self.host_of(server))

        self.migrate(server, "host2")
        self.assertEqual(["host2"], self.allocated_hosts(server))
        return server


class WithHooks(Stories):
    def configure(self):
        self.addCleanup(patching.restore_classes)
        # By name, as nova loads it.
        oslo_messaging.Notifier(mock.Mock(conf=request_spec.CONF), driver="pcicare")

    def test_a_host_that_failed_a_resize_takes_a_later_move(self):
        server = self.resize_past_a_failing_host_then_move_there()
        self.assertEqual(set(), request_state(self.stored_spec(server)))

    def test_a_rebuilt_server_keeps_its_allocations_when_it_moves(self):
        server = self.rebuild_a_server_from_before_is_bfv()
        self.assertEqual("host1", self.host_of(server))
        self.assertEqual(set(), request_state(self.stored_spec(server)))
        self.migrate(server)
        self.assertEqual(["host2"], self.allocated_hosts(server))

    def test_an_old_row_is_harmless_and_is_clean_after_the_move(self):
        server = self.boot(host="host1")
        self.edit_stored_spec(server, as_an_old_release_left_it)
        self.migrate(server)
        self.assertEqual(["host2"], self.allocated_hosts(server))
        self.assertEqual(set(), request_state(self.stored_spec(server)))

    def test_a_save_that_changes_nothing_else_cleans_an_old_row(self):
        server = self.boot()
        self.edit_stored_spec(server, as_an_old_release_left_it)
        spec = objects.RequestSpec.get_by_instance_uuid(self.context, server["id"])
        spec.save()
        self.assertEqual(set(), request_state(self.stored_spec(server)))
        self.assertEqual(set(), spec.obj_what_changed())

    def test_a_forced_host_steers_the_boot_and_only_user_hints_are_stored(self):
        self.useFixture(fixtures.MockPatchObject(self.api, "microversion", "2.74"))
        for host in self.hosts * 2:
            request = self._build_server(networks="none", az=f"nova:{host}")
            server = self.api.post_server(
                {"server": request, "os:scheduler_hints": {"rack": "7"}}
            )
            self._wait_for_state_change(server, "ACTIVE")
            self.assertEqual(host, self.host_of(server))
        stored = self.stored_spec(server)
        self.assertEqual(set(), request_state(stored))
        self.assertEqual({"rack": ["7"]}, stored["nova_object.data"]["scheduler_hints"])

    def test_the_object_keeps_every_per_request_field_over_a_save(self):
        server = self.boot()
        spec = objects.RequestSpec.get_by_instance_uuid(self.context, server["id"])
        under_way = {
            "force_hosts": ["host1"],
            "force_nodes": ["host1"],
            "ignore_hosts": ["host2"],
            "limits": objects.SchedulerLimits(vcpu=3),
            "network_metadata": objects.NetworkMetadata(physnets={"a"}, tunneled=True),
            "request_level_params": objects.RequestLevelParams(root_required={"A"}),
            "requested_destination": objects.Destination(host="host1"),
            "requested_networks": objects.NetworkRequestList(objects=[]),
            "requested_resources": [objects.RequestGroup()],
            "retry": objects.SchedulerRetries(num_attempts=2),
        }
        self.assertEqual(spec_fields.PER_REQUEST, under_way.keys())
        for name, value in under_way.items():
            setattr(spec, name, value)
        spec.scheduler_hints = {REBUILD_HINT: ["rebuild"], "rack": ["7"]}

        spec.save()

        self.assertEqual(under_way, {name: getattr(spec, name) for name in under_way})
        self.assertEqual({REBUILD_HINT, "rack"}, spec.scheduler_hints.keys())
        self.assertEqual(set(), request_state(self.stored_spec(server)))


class OnStockNova(Stories):
    def test_nova_has_already_mended_the_failed_resize(self):
        self.resize_past_a_failing_host_then_move_there()

    def test_a_rebuilt_server_loses_its_allocations_when_it_moves(self):
        server = self.rebuild_a_server_from_before_is_bfv()
        leaked = request_state(self.stored_spec(server))
        self.assertLessEqual({REBUILD_HINT, "force_hosts"}, leaked)
        self.migrate(server)
        self.assertEqual([], self.allocated_hosts(server))

    def test_an_old_row_stays_as_it_is_over_a_save(self):
        server = self.boot()
        self.edit_stored_spec(server, as_an_old_release_left_it)
        objects.RequestSpec.get_by_instance_uuid(self.context, server["id"]).save()
        self.assertIn("retry", request_state(self.stored_spec(server)))
