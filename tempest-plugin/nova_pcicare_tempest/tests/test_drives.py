"""What the APIs show of a one-time-use drive."""

from __future__ import annotations

import contextlib
import json

from tempest.common import waiters
from tempest.lib import decorators, exceptions

from nova_pcicare_tempest.tests import base


class DrivesTest(base.TestCase):
    @decorators.idempotent_id("a1583b67-f68b-42a3-978a-e827b1ddc69f")
    def test_a_drive_returns_after_a_delete(self) -> None:
        server = self.boot()
        drives = self.drives_of(server)
        self.wait_for(
            "the drives to be reserved",
            lambda: all(map(self.placement.is_reserved, drives)),
        )

        with self.returning(drives):
            self.servers.delete_server(server)
            waiters.wait_for_server_termination(self.servers, server)

    @decorators.idempotent_id("534c6736-0a71-48f5-92ef-e49279b8dbb6")
    def test_the_tenant_sees_the_erase(self) -> None:
        server = self.boot()
        drives, host = self.drives_of(server), self.host_of(server)

        def erases() -> list[str]:
            # Nova allows an action without a user, and tempest's own call does not.
            _, body = self.servers.get(f"servers/{server}/os-instance-actions")
            actions = json.loads(body)["instanceActions"]
            wanted = ("device_erased", "device_reset")
            return [each["message"] for each in actions if each["action"] in wanted]

        self.assertEqual([], erases())
        self.delete(server)

        self.wait_for("an event for each drive", lambda: len(erases()) == len(drives))
        for message in erases():
            self.assertIn("Certificate", message)
            self.assertNotIn(host, message)

    @decorators.idempotent_id("a62b0528-d2ca-4759-a169-d44ed5f9d58a")
    def test_a_resize_keeps_the_drive(self) -> None:
        server = self.boot()
        drives, host = self.drives_kept_by(server), self.host_of(server)
        flavor = self.copy_flavor()

        self.move(server, lambda: self.servers.resize_server(server, flavor))

        if self.host_of(server) != host:
            self.skipTest(
                "The server was resized to another host. Its own needs room for both "
                "flavors, and nova needs allow_resize_to_same_host."
            )
        self.wait_for(
            "the server to hold the same drives",
            lambda: self.placement.drives_of(server) == drives,
        )

    @decorators.idempotent_id("237bfbf6-4525-40f2-9c26-a507f2708188")
    def test_a_migration_returns_the_drive_that_it_left(self) -> None:
        server = self.boot()
        before = self.drives_kept_by(server)

        self.migrate(server)

        after = self.drives_of(server)
        self.assertEqual((len(before), set()), (len(after), before & after))

    @decorators.idempotent_id("4c213ffa-8bdd-4ef4-9986-dedc1e633ef2")
    def test_a_shelve_is_refused(self) -> None:
        server = self.boot()
        drives = self.drives_kept_by(server)

        # Without the controller hooks, the API accepts it and the host refuses it.
        with contextlib.suppress(exceptions.Forbidden):
            self.servers.shelve_server(server)

        self.assertEqual("ACTIVE", self.settled(server)["status"])
        self.assertEqual(drives, self.drives_of(server))
