"""Servers and projects by name, from a controller."""

from unittest import mock

from keystoneauth1 import session, token_endpoint
from nova import context
from nova.db.main import api as db
import requests_mock

from nova_pcicare.boundary import connection
from testbed.embedded import fleet

KEYSTONE = "http://keystone.invalid/v3"


class NamesTest(fleet.FleetCloud):
    READABLE = True
    OPTIONS = {"clean_new_devices": False, "erase_delay": ["delete:3600"]}

    def named(self, name):
        server = self.boot()
        self.api.put_server(server["id"], {"server": {"name": name}})
        return server, *self.drives_of(server)

    def archive_deleted_rows(self):
        moved, *_ = db.archive_deleted_rows(self.cell_context(), max_rows=1000)
        self.assertEqual(1, moved["instances"])

    def test_a_deleted_server_is_found_until_another_has_its_name(self):
        self.add_host(drives=2)
        server, drive = self.named("Web 1'; --")
        self.delete(server)
        self.archive_deleted_rows()

        (held,) = self.rows("device", "hold", " web 1'; --")
        self.assertEqual(drive.serial, held["serial"])
        self.assertIn(
            drive.serial, self.on_controller("audit", "--server", "web 1'; --")[1]
        )

        twin, _ = self.named("Web 1'; --")
        said = self.operate("device", "release", "Web 1'; --", status=1)
        self.assertRegex(said, f"{server['id']} of project .*, deleted")
        self.assertIn(twin["id"], said)
        self.assert_kept(drive, server)

    def test_a_server_cannot_take_the_name_of_a_drive(self):
        self.add_host(drives=2)
        _, wanted = self.named("evidence")
        self.named(wanted.serial)
        self.assertEqual(
            wanted.address, self.rows("device", "show", wanted.serial)["address"]
        )

        self.periodic()
        self.take_down("host1")
        (left,) = self.rows("device", "hold", wanted.serial)
        self.assertEqual(wanted.address, left["address"])

    def test_a_project_is_found_in_keystone_or_by_the_servers_that_it_had(self):
        self.add_host(drives=2)
        name = mock.PropertyMock(return_value="Closed")
        with mock.patch.object(
            context.RequestContext, "project_name", name, create=True
        ):
            server, drive = self.named("web")
        self.delete(server)
        self.archive_deleted_rows()
        project = {"id": server["tenant_id"], "domain_id": "default"}

        def listed(name, in_keystone, status=0):
            signed_in = session.Session(token_endpoint.Token(KEYSTONE, "token"))
            keystone = requests_mock.Adapter()
            keystone.register_uri(
                "GET",
                f"{KEYSTONE}/projects?name={name}",
                json={"projects": in_keystone},
            )
            signed_in.session.mount(KEYSTONE, keystone)
            with mock.patch.object(connection, "session", return_value=signed_in):
                words = "--project", name, "-f", "value", "-c", "serial"
                return self.operate("device", "list", *words, status=status).strip()

        self.assertEqual(drive.serial, listed("renamed", [project]))
        self.assertEqual(drive.serial, listed("closed", []))
        said = listed("closed", [project | {"id": "newer"}], status=1)
        self.assertRegex(said, f"(?s){project['id']}.*newer in domain default")
