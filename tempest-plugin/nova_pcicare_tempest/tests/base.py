"""Servers, flavors and images for the tests, each removed when its test ends."""

from __future__ import annotations

from collections.abc import Callable, Iterator
import contextlib
import io
from typing import Any

from oslo_concurrency.fixture import lockutils
from tempest import config, test
from tempest.common import waiters
from tempest.lib import exceptions
from tempest.lib.common.utils import data_utils, test_utils

from nova_pcicare_tempest import placement

CONF = config.CONF
#: The first that says why an action failed. Every nova that we support has it.
COMPUTE_MICROVERSION = "2.84"
NO_HOST = "No valid host"


class TestCase(test.BaseTestCase):
    credentials = ["primary", "admin"]

    @classmethod
    def skip_checks(cls) -> None:
        super().skip_checks()
        if not CONF.pcicare.flavor:
            raise cls.skipException("[pcicare] flavor is not set in tempest.conf.")

    @classmethod
    def setup_credentials(cls) -> None:
        # Only a subclass that has asked for a network first gets one.
        cls.set_network_resources()
        super().setup_credentials()

    def setUp(self) -> None:
        super().setUp()
        # One test at a time, so that one free drive on a host is enough.
        self.useFixture(lockutils.LockFixture("nova-pcicare"))
        self.setup_api_microversion_fixture(
            compute_microversion=COMPUTE_MICROVERSION,
            placement_microversion=placement.MICROVERSION,
        )
        self.servers = self.os_primary.servers_client
        self.admin_servers = self.os_admin.servers_client
        self.placement = placement.Placement(self.os_admin)
        self.flavor = self._find_flavor(CONF.pcicare.flavor.strip())

    def _find_flavor(self, wanted: str) -> dict[str, Any]:
        flavors = self.os_admin.flavors_client
        for flavor in flavors.list_flavors(detail=True, is_public="none")["flavors"]:
            if wanted in (flavor["id"], flavor["name"]):
                return dict(flavor)
        raise exceptions.InvalidConfiguration(
            f"[pcicare] flavor is '{wanted}', but no flavor has that name or ID. "
            "See `openstack flavor list --all`."
        )

    def name(self) -> str:
        return str(data_utils.rand_name("pcicare", prefix=CONF.resource_name_prefix))

    def copy_flavor(self, *, drives: bool = True) -> str:
        """Return a private copy, since the test's projects may not see the original."""
        flavors = self.os_admin.flavors_client
        copy = flavors.create_flavor(
            name=self.name(),
            is_public=False,
            ephemeral=self.flavor["OS-FLV-EXT-DATA:ephemeral"],
            swap=self.flavor["swap"],
            **{size: self.flavor[size] for size in ("ram", "vcpus", "disk")},
        )["flavor"]["id"]
        self.addCleanup(flavors.delete_flavor, copy)
        flavors.add_flavor_access(copy, self.servers.tenant_id)
        specs = dict(self.flavor["extra_specs"])
        if not drives:
            specs.pop("pci_passthrough:alias", None)
        if specs:
            flavors.set_flavor_extra_spec(copy, **specs)
        return str(copy)

    def upload_image(self, owner: Any, **properties: str) -> str:
        """It has no operating system, so nova need not wait for one to shut down."""
        images = owner.image_client_v2
        image = images.create_image(
            name=self.name(),
            disk_format="raw",
            container_format="bare",
            os_shutdown_timeout="0",
            **properties,
        )["id"]
        self.addCleanup(images.delete_image, image)
        images.store_image_file(image, io.BytesIO(bytes(2**20)))
        return str(image)

    def request_server(self, owner: Any, **fields: Any) -> str:
        request = {"name": self.name(), "networks": "none", **fields}
        if "flavorRef" not in request:
            request["flavorRef"] = self.copy_flavor()
        if "imageRef" not in request:
            request["imageRef"] = CONF.compute.image_ref or self.upload_image(owner)
        server = owner.servers_client.create_server(**request)["server"]["id"]
        self.delete_at_the_end(server)
        return str(server)

    def delete_at_the_end(self, server: str) -> None:
        self.addCleanup(test_utils.call_and_ignore_notfound_exc, self.delete, server)

    def boot(self) -> str:
        server = self.request_server(self.os_primary)
        waiters.wait_for_server_status(self.admin_servers, server, "ACTIVE")
        return server

    def delete(self, server: str) -> None:
        """Return once its drives are back, so that the next test can have them."""
        with self.returning(self.placement.drives_of(server)):
            self.admin_servers.delete_server(server)
            waiters.wait_for_server_termination(
                self.admin_servers, server, ignore_error=True
            )

    @contextlib.contextmanager
    def returning(self, drives: set[str]) -> Iterator[None]:
        """Fail unless these drives are offered again after the block."""
        holders = {drive: self.placement.holders(drive) for drive in drives}
        yield
        self.wait_for(
            f"the drives of the providers {sorted(drives)} to be offered again",
            lambda: all(self.placement.has_returned(*each) for each in holders.items()),
            CONF.pcicare.drive_timeout,
        )

    def show(self, server: str) -> dict[str, Any]:
        return dict(self.admin_servers.show_server(server)["server"])

    def host_of(self, server: str) -> str:
        return str(self.show(server)["OS-EXT-SRV-ATTR:host"])

    def drives_of(self, server: str) -> set[str]:
        drives = self.placement.drives_of(server)
        self.assertTrue(drives, "[pcicare] flavor has no one-time-use device.")
        for drive in drives:
            traits = self.placement.traits(drive)
            self.assertIn(placement.MANAGED, traits, "The plugin is off on its host.")
        return drives

    def drives_kept_by(self, server: str) -> set[str]:
        """Skip the test unless the server keeps the data of each."""
        drives = self.drives_of(server)
        specs = self.flavor["extra_specs"].items()
        typed = {key.strip().lower(): value.strip().lower() for key, value in specs}
        storage = all(placement.STORAGE in self.placement.traits(d) for d in drives)
        if typed.get("pcicare:data", "keep" if storage else "discard") == "discard":
            self.skipTest("Servers of this flavor do not keep their devices' data.")
        return drives

    def move(self, server: str, request: Callable[[], Any]) -> None:
        """Resize or migrate, and confirm. Skip the test if the cloud has no room."""
        drives, host = self.placement.drives_of(server), self.host_of(server)
        try:
            request_id = request().response["x-openstack-request-id"]
        except exceptions.Forbidden as refusal:
            # A policy, a quota or refuse_moves may forbid it. Keeping data may not.
            self.assertNotIn("pcicare:data", str(refusal))
            self.skipTest(f"This cloud does not allow the move: {refusal.resp_body}")
        if self.settled(server)["status"] != "VERIFY_RESIZE":
            self._explain_failed_move(server, request_id)
        with self.returning(set() if self.host_of(server) == host else drives):
            self.servers.confirm_resize_server(server)
            waiters.wait_for_server_status(self.servers, server, "ACTIVE")

    def _explain_failed_move(self, server: str, request_id: str) -> None:
        def failures() -> list[str]:
            action = self.admin_servers.show_instance_action(server, request_id)
            events = action["instanceAction"]["events"]
            return [
                str(each["details"]) for each in events if each["result"] == "Error"
            ]

        self.wait_for("nova to say why the move failed", failures)
        if any(NO_HOST in each for each in failures()):
            self.skipTest("The scheduler found no host for the move.")
        self.fail(f"The move failed, in request {request_id}: {failures()}")

    def migrate(self, server: str) -> None:
        source = self.host_of(server)
        self.move(server, lambda: self.admin_servers.migrate_server(server))
        self.assertNotEqual(source, self.host_of(server))

    def settled(self, server: str) -> dict[str, Any]:
        def idle() -> bool:
            shown = self.show(server)
            return shown["status"] != "BUILD" and not shown["OS-EXT-STS:task_state"]

        self.wait_for(f"server {server}", idle, CONF.pcicare.drive_timeout)
        return self.show(server)

    def wait_for(
        self, what: str, condition: Callable[[], object], seconds: int | None = None
    ) -> None:
        seconds = seconds or CONF.compute.build_timeout
        pause = CONF.compute.build_interval
        if not test_utils.call_until_true(condition, seconds, pause):
            self.fail(f"Gave up after {seconds} s of waiting for {what}.")
