"""Each runbook of the manual, followed from the controller over RabbitMQ."""

import json
import shutil
import subprocess
import tempfile

from testbed.lab import control_plane, layout
from testbed.lab.nodes import BYSTANDER, DEVICE_SPECS, DRIVES, node
from testbed.lab.processes import wait_for
from tests.lab import base

A, B = map(base.Drive, DRIVES.values())
LEDGER = f"/var/lib/nova/nova-pcicare/{node.host}.sqlite"
#: The last release with ledger format 2, and without remote commands.
EARLIER = "eff6346"
#: The node is emulated, and slow.
ON_THE_NODE = ("--host", node.host, "--reply-timeout", "120")


class RunbookTestCase(base.LabTestCase):
    def run_command(self, *words, status=0):
        result = subprocess.run(
            ["nova-pcicare", "--config-file", control_plane.NOVA_CONF, *words],
            env=control_plane.ENVIRONMENT,
            cwd=layout.STATE,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        if status is not None:
            self.assertEqual(status, result.returncode, result.stdout + result.stderr)
        return result.stdout

    def operate(self, *words, status=0):
        return self.run_command(*words, *ON_THE_NODE, status=status)

    def rows(self, *words, status=0):
        return json.loads(self.operate(*words, "-f", "json", status=status))

    def wait_for_drive(self, drive, **expected):
        def shown():
            # It fails while the host is still starting.
            rows = self.rows("device", "list", status=None)
            wanted = {"serial": drive.controller.serial, **expected}.items()
            return any(wanted <= row.items() for row in rows)

        wait_for(f"{drive.controller.serial} to be {expected}", shown, pause=2)

    def tenant_on(self, drive):
        drive.wait_until_offered()
        server = self.create_server(drive.flavor)
        drive.plant()
        return server

    def assert_comes_back_clean(self, drive):
        drive.wait_until_offered()
        self.assertEqual(0, drive.namespaces_with_tenant_bytes())


class Runbooks(RunbookTestCase):
    def setUp(self):
        super().setUp()
        self.need_node()
        self.addCleanup(self.operate, "resume")

    def test_the_services_are_listed(self):
        listed = self.run_command("host", "list", *ON_THE_NODE[2:], "-f", "json")
        up = {row["service"] for row in json.loads(listed) if row["state"] == "up"}
        self.assertEqual({"nova-compute", "nova-conductor", "nova-scheduler"}, up)

    def test_a_mistaken_delete_and_then_an_audit(self):
        server = self.tenant_on(A)
        self.operate("pause", "--reason", "in place of an erase_delay")
        self.delete_server(server)
        self.wait_for_drive(A, state="dirty")

        self.operate("device", "hold", server, "--reason", "deleted by mistake")
        self.operate("resume")
        self.operate("device", "give-back", server, "--for", "1h")
        wait_for(
            "placement to show it",
            lambda: "given-back" in self.openstack("pcicare device list -f value"),
        )
        second = self.create_server(A.flavor)
        self.assertTrue(A.is_intact())
        (row,) = self.rows("audit", "--server", server, status=3)
        self.assertEqual("given-back", row["outcome"])

        self.delete_server(second)
        self.assert_comes_back_clean(A)
        self.audit(second)

    def audit(self, server):
        home = layout.STATE
        archive = "--archive", home / "archive.db"
        self.operate("audit", "collect", *archive)
        said = self.run_command("audit", "--server", server, *archive, "-f", "json")
        self.assertEqual(["erased"], [row["outcome"] for row in json.loads(said)])
        for name, words in {
            "proof.json": ("device", "certificate", server),
            "keys.json": ("certificate", "keys"),
        }.items():
            (home / name).write_text(self.operate(*words, "-f", "json"))
        self.run_command("certificate", "verify", "proof.json", "--key", "keys.json")
        events = f"--os-compute-api-version 2.21 server event list {server}"
        wait_for(
            "the tenant's event", lambda: "device_erased" in self.openstack(events)
        )

    def test_retiring_a_working_drive(self):
        server = self.tenant_on(B)
        self.operate("device", "retire", B.controller.serial, "--reason", "worn")
        self.delete_server(server)

        self.wait_for_drive(B, state="retired")

        self.assertEqual(0, B.namespaces_with_tenant_bytes())
        self.assertEqual((1, 0), B.reserved_and_used())
        self.operate("device", "release", B.controller.serial)
        B.wait_until_offered()

    def test_a_lost_ledger(self):
        running, gone = self.tenant_on(A), self.tenant_on(B)
        self.operate("pause")
        self.delete_server(gone)
        self.wait_for_drive(B, state="dirty")

        node.guest.run(["rm", LEDGER])

        wait_for("a new ledger", lambda: "Created the ledger" in self.log_since(gone))
        self.wait_for_drive(A, state="in-use", server_uuid=running)
        self.wait_for_drive(B, state="held")
        self.assertTrue(A.is_intact() and B.is_intact())
        self.operate("device", "release", "--all")
        self.operate("resume")
        self.assert_comes_back_clean(B)

    def log_since(self, server):
        return node.compute_log().partition(f"server {server} left")[2]


class Downgrade(RunbookTestCase):
    stage = 60

    def test_down_and_up_again(self):
        earlier = self.unpack_earlier_release()
        self.need_node()
        running, gone = self.tenant_on(A), self.tenant_on(B)
        self.operate("device", "hold", gone)
        self.delete_server(gone)
        self.wait_for_drive(B, state="held")

        node.stop_compute()
        (packages,) = layout.VENV.glob("lib/python3*/site-packages")
        switch = packages / "0-earlier.pth"
        node.guest.write(switch, f"import sys; sys.path.insert(0, '{earlier}')\n")
        self.addCleanup(node.guest.run, ["rm", "-f", switch])
        node.guest.run(["mv", LEDGER, f"{LEDGER}.newer"])
        self.need_node()

        self.wait_for_hold_on_the_host(B)
        impatient = "--host", node.host, "--reply-timeout", "5"
        listed = self.run_command("device", "list", *impatient, "-f", "json", status=1)
        (row,) = json.loads(listed)
        self.assertEqual("host-older-release", row["state"])
        self.run_command("device", "hold", running, *impatient)
        self.delete_server(running)
        self.wait_for_hold_on_the_host(A)

        node.stop_compute()
        node.guest.run(["rm", switch])
        self.need_node()
        self.assertTrue(A.is_intact() and B.is_intact())
        for drive in (A, B):
            self.operate("device", "release", drive.address)
            self.assert_comes_back_clean(drive)
        node.guest.run(["test", "-s", f"{LEDGER}.format-2"])

    def wait_for_hold_on_the_host(self, drive):
        # Not node.pcicare, which forks from a process with this release's modules.
        show = f"{layout.BIN}/nova-pcicare device show {drive.address} -f json"
        command = f"{node.AS_NOVA} {show} --config-file {node.NOVA_CONF}"

        def held():
            shown = node.guest.run(command, timeout=300).stdout
            return json.loads(shown)["state"] == "held"

        wait_for(f"the hold on {drive.address}", held, pause=2)

    def unpack_earlier_release(self):
        git = ["git", "-C", layout.CHECKOUT, "archive", EARLIER]
        source = subprocess.run(git, capture_output=True)
        if source.returncode:
            self.skipTest("This checkout has no history.")
        target = layout.VENV.parent / "earlier"
        shutil.rmtree(target, ignore_errors=True)
        with tempfile.TemporaryDirectory() as scratch:
            subprocess.run(
                ["tar", "-x", "-C", scratch], input=source.stdout, check=True
            )
            install = "install", "--no-deps", "--no-build-isolation", "--no-index"
            control_plane.run("pip", *install, "--target", target, scratch)
        return target


class ChangedHardware(RunbookTestCase):
    stage = 75

    def test_a_drive_is_replaced_and_turns_up_at_another_address(self):
        self.need_node()
        server = self.tenant_on(A)
        self.act(server, "os-stop", "SHUTOFF")
        spare = base.Drive(BYSTANDER)
        for path in spare.files:
            path.write_bytes(bytes(path.stat().st_size))
        self.exchange()
        self.addCleanup(self.exchange)
        self.addCleanup(self.delete_server, server)  # While the node is still up.
        self.need_node()

        self.wait_for_drive(spare, address=A.address)
        wait_for("a rest", lambda: A.state() != "cleaning", pause=2)
        self.operate("device", "replace", A.address, "--why", "it failed")
        self.wait_for_drive(spare, state="quarantined")
        self.operate("device", "replace", A.address, "--why", "smaller will do")
        self.wait_for_drive(spare, state="in-use", server_uuid=server)
        self.act(server, "os-start", "ACTIVE")
        (departed,) = self.rows("device", "list", "--state", "departed")
        self.assertEqual(A.controller.serial, departed["serial"])
        self.operate("device", "retire", A.controller.serial, "--as", "returned")
        self.assertEqual([], self.rows("device", "list", "--state", "departed"))

        self.operate("pause")
        specs = DEVICE_SPECS
        shifted = json.dumps(json.loads(specs[0]) | {"address": spare.address})
        self.need_node({"pci": {"device_spec": [*specs, shifted]}})
        self.wait_for_drive(A, address=spare.address, state="held", present=True)
        self.operate("resume")
        self.assertTrue(A.is_intact())

        wait_for("its last erase", lambda: self.let_go(A.controller.serial), pause=2)
        self.assertEqual(0, A.namespaces_with_tenant_bytes())
        self.operate("device", "unretire", A.controller.serial)
        self.delete_server(server)
        A.wait_until_offered()

    def let_go(self, serial):
        """It is held a second time if no seal shows that it was not used while away."""
        drive = self.rows("device", "show", serial)
        if drive["state"] == "held":
            self.operate("device", "unhold", serial)
        elif "erase_delay" in (drive["waiting_for"] or ""):
            self.operate("device", "clean", serial)
        return drive["state"] == "retired"

    def exchange(self):
        node.shut_down()
        node.guest.swap_bays(A.controller, BYSTANDER)
