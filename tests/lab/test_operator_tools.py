"""The status checks and the openstack client's plugin, as the manual uses them."""

import json

from testbed.lab.layout import BIN
from testbed.lab.nodes import DRIVES, node
from testbed.lab.processes import wait_for
from tests.lab import base

A = base.Drive(DRIVES["drive-a"])


class OperatorTools(base.LabTestCase):
    def test_a_hold_from_the_openstack_client_keeps_the_data(self):
        self.need_node()
        A.wait_until_offered()
        server = self.create_server(A.flavor)
        A.plant()

        self.openstack(f"pcicare device hold --host {node.host} {A.address}")
        self.delete_server(server)
        wait_for("the hold", lambda: A.state() == "held")
        held = self.openstack("pcicare device list --state held -f value -c address")
        self.assertEqual([A.address], held.split())
        self.assertTrue(A.is_intact())

        node.pcicare("device", "release", A.controller.serial)
        A.wait_until_offered()
        self.assertEqual(0, A.namespaces_with_tenant_bytes())
        self.assertIn(
            server, node.pcicare("device", "certificate", A.address, "-fjson")
        )

    def test_the_upgrade_check_passes_on_the_node(self):
        self.need_node()
        command = [BIN / "nova-pcicare-status", "--config-file", node.NOVA_CONF]
        result = node.guest.run(
            [*node.AS_NOVA.split(), *command, "upgrade", "check", "--json"],
            check=False,
            timeout=600,
        )
        self.assertEqual(0, result.returncode, result.stdout + result.stderr)
        skipped = [
            check["check"]
            for check in json.loads(result.stdout)["checks"]
            if check["details"]
        ]
        self.assertEqual(
            ["Image filter", "Controller hooks", "Ironic permissions"], skipped
        )
