"""Nova's API, conductor and scheduler, over hosts that advertise only kvm."""

import json
import sys
import uuid

import fixtures
from nova import context
from nova.db.api import api as api_db
from nova.tests import fixtures as nova_fixtures
from nova.tests.functional import integrated_helpers
from nova.virt import fake
import sqlalchemy as sa

IMAGE = "155d900f-4e14-4e4c-a73d-069cbf4541e6"


class ControllerTestCase(integrated_helpers.ProviderUsageBaseTestCase):
    compute_driver = "fake.MediumFakeDriver"
    hosts = ("host1", "host2")

    def setUp(self):
        self.flags(state_path=sys.prefix)
        self.configure()
        super().setUp()
        # Each operation is then over when its request returns, however busy we are.
        self.useFixture(nova_fixtures.CastAsCallFixture(self))
        self.context = context.get_admin_context()
        report = fake.FakeDriver.get_available_resource
        kvm_only = {"supported_instances": [("x86_64", "kvm", "hvm")]}
        self.useFixture(
            fixtures.MonkeyPatch(
                "nova.virt.fake.FakeDriver.get_available_resource",
                lambda *args: {**report(*args), **kvm_only},
            )
        )
        for host in self.hosts:
            self._start_compute(host)

    def configure(self):
        """Set options before the services start."""

    def _wait_for_server_parameter(self, server, expected, max_retries=10, **kwargs):
        return super()._wait_for_server_parameter(server, expected, 120, **kwargs)

    def boot(self, **arguments):
        return self._create_server(networks="none", **arguments)

    def image_with(self, **properties):
        plain = self.glance.show(self.context, IMAGE)
        tagged = plain | {"id": str(uuid.uuid4()), "properties": properties}
        return self.glance.create(self.context, tagged)["id"]

    def host_of(self, server):
        return self.api.get_server(server["id"])["OS-EXT-SRV-ATTR:host"]

    def migrate(self, server, host=None):
        self._migrate_server(server, host)
        self._confirm_resize(server)

    def stored_spec(self, server):
        query = sa.text("SELECT spec FROM request_specs WHERE instance_uuid = :id")
        with api_db.get_engine().connect() as database:
            return json.loads(database.scalar(query, server))

    def edit_stored_spec(self, server, edit):
        spec = self.stored_spec(server)
        edit(spec["nova_object.data"])
        query = sa.text("UPDATE request_specs SET spec = :s WHERE instance_uuid = :id")
        with api_db.get_engine().begin() as database:
            database.execute(query, {"id": server["id"], "s": json.dumps(spec)})
