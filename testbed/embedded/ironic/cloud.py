"""Real nova and placement in this process, in front of real Ironic."""

import contextlib
import functools
import os
import pathlib
import sys
import unittest
from unittest import mock

from keystoneauth1 import noauth, session
from nova import context, objects
import nova.conf
from nova.tests import fixtures as nova_fixtures
from nova.tests.functional import integrated_helpers
from nova.tests.functional.api import client
import openstack
import openstack.proxy
from oslo_concurrency import lockutils
import requests

from nova_pcicare import conf
from nova_pcicare.boundary import releases
import testbed.embedded  # noqa: F401
from testbed.embedded.ironic import service

conf.register(nova.conf.CONF)

PLUGIN = "pcicare.IronicDriver"
STOCK = "ironic.IronicDriver"
IMAGE = "155d900f-4e14-4e4c-a73d-069cbf4541e6"
#: A watch interval that leaves it to the test to say when to poll.
NEVER = 3600
#: What Keystone would say of nova's account, and what its project is to the nodes.
_PROJECT = {"X-Project-Id": "metal"}
ACCOUNTS = {
    "service": ({"X-Roles": "service", "OpenStack-System-Scope": "all"}, None),
    "owner": ({"X-Roles": "manager,member,reader", **_PROJECT}, "owner"),
    "reader": ({"X-Roles": "reader", **_PROJECT}, "owner"),
    "plain lessee": ({"X-Roles": "manager,member,reader", **_PROJECT}, "lessee"),
    # With the one permission that any nova needs and a lessee lacks by default.
    "lessee": ({"X-Roles": "manager,member,reader,deployer", **_PROJECT}, "lessee"),
}
_ACCOUNT = os.environ.get("PCICARE_IRONIC_ACCOUNT")
needs_to_see_locks = unittest.skipIf(
    _ACCOUNT == "lessee", "This account lacks baremetal:node:get:reservation."
)
needs_to_see_shards = unittest.skipIf(
    _ACCOUNT in ("owner", "lessee"), "This account lacks baremetal:shards:get."
)
# Nova's harness replaces this, and discovery needs it.
GET_ENDPOINT = openstack.proxy.Proxy.get_endpoint


class Wire(requests.Session):
    """Carries nova's requests to Ironic, where a test can watch or intervene."""

    def __init__(self):
        super().__init__()
        self.trust_env = False
        self.seen = []
        self.traps = []

    def before(self, method, words, action):
        """Run ``action`` once, ahead of a request. It may return a status to fake."""
        self.traps.append((method, words, action))

    def request(self, method, url, **kwargs):
        self.seen.append((method, url))
        for trap in list(self.traps):
            if trap[0] == method and trap[1] in f"{url} {kwargs.get('data')}":
                self.traps.remove(trap)
                if isinstance(status := trap[2](), int):
                    response = requests.Response()
                    response.status_code, response._content = status, b"{}"
                    response.request = requests.Request(method, url).prepare()
                    return response
        return super().request(method, url, **kwargs)


class Cloud(integrated_helpers.ProviderUsageBaseTestCase):
    compute_driver = PLUGIN
    microversion = "2.94"
    STUB_COMPUTE_ID = False
    #: One of ``ACCOUNTS``, under Ironic's default policy. None leaves the policy off.
    account = _ACCOUNT

    def setUp(self):
        if not releases.fits_ironic_driver():
            self.skipTest("Our Ironic driver refuses this nova.")
        self.ironic = service.shared()
        self.ironic.reset()
        paste = pathlib.Path(sys.prefix, "etc/nova/api-paste.ini")
        self.flags(group="wsgi", api_paste_config=str(paste))
        super().setUp()
        # Nova's harness has each idle worker thread wake a hundred times a second.
        self.stub_out("futurist._thread.ThreadWorker.MAX_IDLE_FOR", 0.1)
        self.flags(group="ironic", api_retry_interval=1)
        self.flags(group="pcicare", ironic_watch_interval=NEVER)
        self.flags(group="pcicare", ironic_node_wait=0, remote_commands=False)
        self.flags(group="quota", instances=-1, cores=-1, ram=-1)
        self.flags(reserved_host_memory_mb=0)
        self.wire = Wire()
        self.addCleanup(self.wire.close)
        if self.account:
            headers, relation = ACCOUNTS[self.account]
            self.wire.headers.update(headers)
            self.patch(self.ironic, "given", {relation: "metal"} if relation else {})
        self.stub_out("openstack.baremetal.v1._proxy.Proxy.get_endpoint", GET_ENDPOINT)
        connection = openstack.connection.Connection(
            session=session.Session(noauth.NoAuth(), session=self.wire),
            baremetal_endpoint_override=self.ironic.url,
            baremetal_status_code_retries=2,
            baremetal_status_code_retry_delay=0.05,
        )
        self.stub_out(
            "nova.virt.ironic.driver.IronicDriver.ironic_connection",
            connection.baremetal,
        )
        self.order = []
        self._steer_scheduler()
        self.use_flavor()

    def use_flavor(self, resource_class="CUSTOM_METAL", **traits):
        specs = {f"resources:{name}": "0" for name in ("VCPU", "MEMORY_MB", "DISK_GB")}
        specs[f"resources:{resource_class}"] = "1"
        specs |= {f"trait:{name}": value for name, value in traits.items()}
        self.flavor = self._create_flavor(ephemeral=0, extra_spec=specs)

    def expect(self, found, ours, stock):
        self.assertEqual(ours if self.compute_driver == PLUGIN else stock, found)

    def _steer_scheduler(self):
        """Of the nodes on offer, have the scheduler prefer those in ``self.order``."""

        def weight(weigher, host, spec):
            listed = host.nodename in self.order
            return len(self.order) - self.order.index(host.nodename) if listed else 0

        self.stub_out("nova.scheduler.weights.ram.RAMWeigher._weigh_object", weight)
        self.flags(group="filter_scheduler", ram_weight_multiplier=1000)

    def begin(self, count):
        """Enrol nodes and start nova-compute. Builds take the nodes in this order."""
        self.order = self.ironic.enrol(count)
        self.start()
        return list(self.order)

    # nova-compute

    def start(self, host="metal", cell="cell1"):
        self.flags(host=host)
        cell = self.cell_mappings[cell]
        started = nova_fixtures.ServiceFixture("compute", host, cell=cell)
        self.compute = self.useFixture(started).service
        self.driver = self.compute.manager.driver
        if host not in self.host_mappings:
            self.host_mappings[host] = objects.HostMapping(
                context.get_admin_context(), host=host, cell_mapping=cell
            )
            self.host_mappings[host].create()
        return self.compute

    def force_down(self, down=True):
        (found,) = self.api.get_services(binary="nova-compute", host="metal")
        self.api.put_service(found["id"], {"forced_down": down})

    def admin(self):
        admin = context.get_admin_context()
        context.set_target_cell(admin, self.cell_mappings["cell1"])
        return admin

    def periodic(self):
        self.compute.manager.update_available_resource(self.admin())

    def periodic_overtaken_by(self, action):
        """Run ``action`` after a periodic task has listed the nodes."""
        list_nodes = self.driver.get_available_nodes

        def list_and_linger():
            listed = list_nodes()
            action()
            return listed

        with mock.patch.object(self.driver, "get_available_nodes", list_and_linger):
            self.periodic()

    def poll(self):
        """Let one watch interval pass. Stock nova does nothing in it."""
        if self.compute_driver == PLUGIN:
            self.driver.pcicare.poller.poll()

    # Servers

    def create(self, networks="none", hints=None):
        body = self._build_server(
            image_uuid=IMAGE, flavor_id=self.flavor, networks=networks
        )
        return self.api.post_server({"server": body, "os:scheduler_hints": hints or {}})

    def show(self, server):
        try:
            return self.api.get_server(server["id"])
        except client.OpenStackApiNotFoundException:
            return None

    def built(self, server):
        def at_rest():
            found = self.show(server)
            return found["status"] != "BUILD" and found

        found = service.wait_until(at_rest, "the build to end")
        # The status changes a moment before the attempt ends.
        with lockutils.lock(server["id"], "nova-"):
            return found

    def boot(self, expect="ACTIVE", **details):
        server = self.built(self.create(**details))
        self.assertEqual(expect, server["status"], server.get("fault"))
        return server

    def fault(self, **details):
        return self.boot("ERROR", **details)["fault"]["message"]

    def delete(self, server):
        self.api.delete_server(server["id"])
        service.wait_until(lambda: self.show(server) is None, "the server to go")

    def node_of(self, server):
        return server["OS-EXT-SRV-ATTR:hypervisor_hostname"]

    # Placement

    def reserved(self, *nodes):
        return [
            self._get_provider_inventory(node)["CUSTOM_METAL"]["reserved"]
            for node in nodes
        ]

    def offered(self, resource_class="CUSTOM_METAL", trait="COMPUTE_NODE"):
        url = f"/resource_providers?resources={resource_class}:1&required={trait}"
        found = self.placement.get(url, version="1.26")
        if found.status == 400 and "No such" in found.body["errors"][0]["detail"]:
            return set()
        return {provider["uuid"] for provider in found.body["resource_providers"]}

    @contextlib.contextmanager
    def placement_requests(self, answer=lambda method, url: None):
        """Yield nova-compute's requests. ``answer`` may return a status to fake."""
        placement, seen = self.compute.manager.reportclient, []

        def watch(method, send, url, *args, **kwargs):
            seen.append((method, url))
            if not (status := answer(method, url)):
                return send(url, *args, **kwargs)
            response = requests.Response()
            response.status_code, response._content = status, b"{}"
            return response

        watched = {
            verb: functools.partial(watch, verb.upper(), getattr(placement, verb))
            for verb in ("get", "put", "post", "delete")
        }
        with mock.patch.multiple(placement, **watched):
            yield seen
