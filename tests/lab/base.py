"""What tests on the lab's cloud share. They run in its network namespace."""

import contextlib
import json
import os
import subprocess

import testtools
from testtools import content

from testbed.lab import api, cloud, devstack, layout
from testbed.lab.nodes import BYSTANDER, NODES, node, second_node
from testbed.lab.processes import wait_for

SECRET = b"a tenant's bytes" * 256
FIRMWARE = "/usr/share/seabios/bios-256k.bin"


def openstack(*arguments):
    return subprocess.run(
        ["openstack", *arguments],
        env={**layout.ENVIRONMENT, **layout.CREDENTIALS},
        cwd=layout.STATE,
        capture_output=True,
        text=True,
    )


class Device:
    """A one-time-use device of a node."""

    def __init__(self, flavor, address, on=node):
        self.node = on
        self.flavor = flavor
        self.address = address

    @property
    def provider(self):
        name = f"{self.node.host}_{self.address}"
        found = api.placement("GET", f"/resource_providers?name={name}")
        return found["resource_providers"][0]["uuid"]

    def reserved_and_used(self):
        path = f"/resource_providers/{self.provider}"
        (inventory,) = api.placement("GET", f"{path}/inventories")[
            "inventories"
        ].values()
        (used,) = api.placement("GET", f"{path}/usages")["usages"].values()
        return inventory["reserved"], used

    def wait_until_offered(self):
        wait_for(
            f"{self.address} to be offered",
            lambda: self.reserved_and_used() == (0, 0),
            pause=1,
        )

    def show(self):
        return json.loads(
            self.node.pcicare("device", "show", self.address, "-f", "json")
        )

    def state(self):
        return self.show()["state"]

    def certificate(self):
        return json.loads(
            self.node.pcicare("device", "certificate", self.address, "-fjson")
        )

    def driver(self):
        link = f"/sys/bus/pci/devices/{self.address}/driver"
        return self.node.guest.run(f"basename $(readlink -m {link})").stdout.strip()

    def bind(self, driver):
        device = f"/sys/bus/pci/devices/{self.address}"
        self.node.guest.run(
            f"modprobe vfio-pci; echo {driver} > {device}/driver_override; "
            f"echo {self.address} > {device}/driver/unbind; "
            f"echo {self.address} > /sys/bus/pci/drivers_probe"
        )


class Drive(Device):
    """A drive of a node, judged by its backing files and by placement."""

    def __init__(self, controller, on=node):
        super().__init__(controller.serial.lower(), on.guest.address(controller), on)
        self.controller = controller
        self.files = [
            self.node.guest.backing_file(controller, index)
            for index in range(len(controller.namespaces))
        ]

    def plant(self):
        """Write as a tenant would: to every block of every namespace."""
        for path in self.files:
            with path.open("r+b") as file:
                file.write(SECRET * (path.stat().st_size // len(SECRET)))

    def write(self, images):
        for path, image in zip(self.files, images):
            with path.open("r+b") as file:
                file.write(image)

    def wait_until_parked(self):
        wait_for(f"{self.address} to be parked", lambda: self.driver() == "vfio-pci")

    def namespaces_with_tenant_bytes(self):
        return sum(SECRET[:16] in path.read_bytes() for path in self.files)

    def is_intact(self):
        return not any(path.read_bytes().replace(SECRET, b"") for path in self.files)

    def throttle(self, write_bytes_per_s):
        for index in range(len(self.files)):
            self.node.guest.throttle(self.controller, write_bytes_per_s, index)


class LabTestCase(testtools.TestCase):
    #: Tests run in order of stage. Starting nova-compute is the lab's main cost, so
    #: those that can share one start share a stage. Each must also pass alone.
    stage = 10

    def setUp(self):
        super().setUp()
        if not cloud.is_up() or not os.path.samefile(
            "/proc/self/ns/net", f"/run/netns/{layout.NAMESPACE}"
        ):
            self.fail("Run this with `tools/lab test`.")
        self.addOnException(self._attach_compute_log)

    def _attach_compute_log(self, _):
        for each in NODES:
            if each.home.exists():
                tail = "\n".join(each.compute_log().splitlines()[-30:])
                self.addDetail(each.host, content.text_content(tail))

    def need_node(self, extra=(), iommu=True, contained=False):
        plugin = devstack.plugin_settings()
        node.ensure(plugin, dict(extra), iommu=iommu, contained=contained)

    def need_both_nodes(self):
        """A second node that this starts is removed after the class's last test."""
        if not second_node.home.exists():
            self.addClassCleanup(cloud.remove_second_node)
        self.need_node()
        cloud.add_second_node()

    @contextlib.contextmanager
    def guests_cannot_start(self):
        """QEMU finds no firmware, by when libvirt has bound the devices to VFIO."""
        node.guest.run(["mv", FIRMWARE, f"{FIRMWARE}.aside"])
        try:
            yield
        finally:
            node.guest.run(["mv", f"{FIRMWARE}.aside", FIRMWARE])

    def openstack(self, command):
        result = openstack(*command.split())
        self.assertEqual(0, result.returncode, result.stderr)
        return result.stdout

    def start_server(self, flavor, **arguments):
        """Ask for a server, and do not wait for it."""
        server = self.request_server(flavor, **arguments)
        self.addCleanup(self.delete_server, server)
        return server

    def request_server(self, flavor, image=None, **fields):
        if not image:
            image = api.image("GET", f"/v2/images?name={cloud.IMAGE}")["images"][0][
                "id"
            ]
        request = {"name": flavor, "flavorRef": flavor, "imageRef": image}
        body = {"server": {**request, "networks": "none", **fields}}
        return api.compute("POST", "/servers", body)["server"]["id"]

    def wait_for_server(self, server, status="ACTIVE"):
        def settled():
            shown = api.compute("GET", f"/servers/{server}")["server"]
            busy = shown["status"] == "BUILD" or shown["OS-EXT-STS:task_state"]
            return None if busy else shown

        shown = wait_for(f"server {server}", settled, pause=1)
        self.assertEqual(status, shown["status"], shown.get("fault"))
        return shown

    def act(self, server, action, status, body=None):
        api.compute("POST", f"/servers/{server}/action", {action: body})
        self.wait_for_server(server, status)

    def create_server(self, flavor, **arguments):
        server = self.start_server(flavor, **arguments)
        self.wait_for_server(server)
        return server

    def delete_server(self, server):
        def gone():
            servers = api.compute("GET", "/servers")["servers"]
            return server not in [each["id"] for each in servers]

        if not gone():
            api.compute("DELETE", f"/servers/{server}")
            wait_for(f"server {server} to go", gone, pause=1)

    def delete_locally(self, server):
        (service,) = api.compute("GET", f"/os-services?host={node.host}")["services"]
        path = f"/os-services/{service['id']}"
        # Rather than wait for nova to miss its heartbeat.
        api.compute("PUT", path, {"forced_down": True})
        try:
            self.delete_server(server)
        finally:
            api.compute("PUT", path, {"forced_down": False})


class DriveTestCase(LabTestCase):
    def setUp(self):
        super().setUp()
        bystander = Drive(BYSTANDER)
        bystander.plant()
        self.addCleanup(lambda: self.assertTrue(bystander.is_intact(), "bystander"))

    def tenants_on(self, *drives):
        for drive in drives:
            drive.wait_until_offered()
        servers = [self.start_server(drive.flavor) for drive in drives]
        for server, drive in zip(servers, drives):
            self.wait_for_server(server)
            self.assertEqual((1, 1), drive.reserved_and_used())
            drive.plant()
        return servers

    def assert_comes_back_clean(self, drive):
        drive.wait_until_offered()
        self.assertEqual(0, drive.namespaces_with_tenant_bytes())
