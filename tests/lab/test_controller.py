"""The controller hooks, the filter and hv-type, in the real services."""

import json
from pathlib import Path
import subprocess

import fixtures
import kombu

from testbed.lab import api, cloud, control_plane, layout
from tests.lab import base

ACTIVE = "The nova-pcicare controller hooks are active"


def hv_type(*arguments, credentials=layout.CREDENTIALS):
    conf = f"--config-file={control_plane.NOVA_CONF}"
    return subprocess.run(
        ["nova-pcicare", conf, "hv-type", *arguments],
        env={**layout.ENVIRONMENT, **credentials},
        cwd=layout.STATE,
        capture_output=True,
        text=True,
    )


def stored_spec(server):
    query = f"SELECT spec FROM nova_api.request_specs WHERE instance_uuid = '{server}'"
    return json.loads(control_plane.sql(query))["nova_object.data"]


def notified_events():
    events = set()
    with kombu.Connection(layout.TRANSPORT_URL.replace("rabbit", "amqp", 1)) as broker:
        channel = broker.channel()
        while message := channel.basic_get("versioned_notifications.info", no_ack=True):
            notification = json.loads(message.body)["oslo.message"]
            events.add(json.loads(notification)["event_type"])
    return events


class Controller(base.LabTestCase):
    def test_hooks_run_in_each_service_while_other_notifications_flow(self):
        self.need_node()

        server = self.create_server("plain", availability_zone="nova:node_1")

        # Stock nova stores the forced host.
        self.assertIsNone(stored_spec(server)["force_hosts"])
        api.compute("POST", f"/servers/{server}/action", {"lock": None})
        for name in control_plane.NOVA_SERVICES:
            self.assertIn(ACTIVE, control_plane.daemon(name).log.read_text(), name)
        self.assertLessEqual(
            {"instance.lock", "instance.update", "scheduler.select_destinations.end"},
            notified_events(),
        )

    def test_no_service_starts_if_hooks_that_drives_need_cannot_be_installed(self):
        self.need_node()
        directory = Path(self.useFixture(fixtures.TempDir()).path)
        (directory / "sitecustomize.py").write_text(
            "import sys; sys.modules['nova_pcicare.devices.hooks.refused_moves'] = None"
        )
        for argv in (
            ["python", "-c", "import nova.wsgi.osapi_compute"],
            control_plane.COMMANDS["nova-conductor"],
            control_plane.COMMANDS["nova-scheduler"],
        ):
            result = subprocess.run(
                argv,
                env={**control_plane.ENVIRONMENT, "PYTHONPATH": str(directory)},
                cwd=directory,
                capture_output=True,
                text=True,
                timeout=120,
            )
            self.assertNotEqual(0, result.returncode)
            self.assertIn("cannot install its controller hooks", result.stderr)
            self.assertIn("this cloud has one-time-use devices", result.stderr)

    def test_hv_type_lists_fixes_and_restores_a_server_and_images(self):
        self.need_node()
        backup = Path(self.useFixture(fixtures.TempDir()).path, "undo.jsonl")
        image = cloud.add_image("old", hypervisor_type="QEMU")
        hidden = cloud.add_image("older", img_hv_type="qemu", os_hidden=True)
        for each in (image, hidden):
            self.addCleanup(api.image, "DELETE", f"/v2/images/{each}")
        server = self.create_server("plain", image=image)

        def carried():
            spec_image = stored_spec(server)["image"]["nova_object.data"]
            shown = api.image("GET", f"/v2/images/{image}")
            return [
                spec_image["properties"]["nova_object.data"].get("img_hv_type"),
                shown.get("hypervisor_type"),
                api.image("GET", f"/v2/images/{hidden}").get("img_hv_type"),
            ]

        fixed = hv_type(
            "fix", "--apply", "--images", "--batch-size=1", "--backup", backup
        )
        self.assertEqual(0, fixed.returncode, fixed.stderr)
        self.assertEqual([None, None, None], carried())

        undone = hv_type("fix", "--apply", "--undo", backup)
        self.assertEqual(0, undone.returncode, undone.stderr)
        self.assertEqual(["qemu", "QEMU", "qemu"], carried())

        listed = json.loads(hv_type("list", "-f", "json").stdout)
        self.assertEqual(
            {server: ("QEMU", 1), image: ("QEMU", 1), hidden: ("qemu", 1)},
            {row["id"]: (row["property"], row["compat_hosts"]) for row in listed},
        )

        anonymous = hv_type("list", "-f", "value", "-c", "id", credentials={})
        self.assertEqual(
            (2, [server]), (anonymous.returncode, anonymous.stdout.split())
        )
        self.assertIn("Skipped the images", anonymous.stderr)
