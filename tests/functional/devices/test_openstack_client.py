"""The openstack client's commands, on real placement."""

import io
import json
import types
from unittest import mock

from nova_pcicare import errors
from nova_pcicare.devices.commands import openstack, placement_view
from testbed.embedded import cloud, old_nova


class FleetTest(cloud.JudgedCloud):
    def openstack(self, command_class, *words):
        manager = types.SimpleNamespace(pcicare=self.fleet())
        streams = {"stdout": io.StringIO(), "stderr": io.StringIO()}
        app = types.SimpleNamespace(client_manager=manager, **streams)
        command = command_class(app, None)
        command.run(command.get_parser("openstack").parse_args(words))
        return app.stdout.getvalue()

    def listed(self, *words):
        rows = json.loads(self.openstack(openstack.List, "-f", "json", *words))
        return {(row["host"], row["address"]): row["state"] for row in rows}

    def test_every_state_is_told_from_placement(self):
        self.flags(group="pcicare", max_clean_attempts=1, max_concurrent_cleans=1)
        self.add_host("node_1.example.org")
        drives = self.add_host(drives=5)
        self.assertEqual({"clean"}, set(self.listed().values()))
        (in_use,) = self.drives_of(self.boot("host1"))
        held, quarantined, cleaning, dirty = set(drives) - {in_use}
        self.ask("hold", held)
        quarantined.fail()
        cleaning.hang()
        for drive, state in ((quarantined, "quarantined"), (cleaning, "cleaning")):
            self.ask("clean", drive)
            self.wait_for(drive, state)
        self.ask("clean", dirty)

        expected = {
            ("node_1.example.org", "0000:81:00.0"): "clean",
            ("host1", in_use.address): "in-use",
            ("host1", held.address): "held",
            ("host1", quarantined.address): "quarantined",
            ("host1", cleaning.address): "cleaning",
            ("host1", dirty.address): "dirty",
        }
        self.wait_until(lambda: self.listed() == expected, self.listed)
        # As in a large fleet, where one request stands in for one for each device.
        with mock.patch.object(placement_view, "_PARALLEL_REQUESTS", 1):
            self.assertEqual(expected, self.listed())
        self.assertEqual(["clean"], list(self.listed("--host", "NODE_1").values()))
        for state in ("held", "quarantined", "cleaning", "dirty"):
            self.assertEqual([state], list(self.listed("--state", state).values()))

    def test_a_drive_that_no_plugin_guards_is_never_called_clean(self):
        self.flags(group="pcicare", observe_only=True)
        (drive,) = self.add_host()
        self.add_host("stock", driver=cloud.STOCK)
        self.delete(self.boot("host1"))
        self.set_inventory(drive, reserved=0)

        if old_nova.HAS_ONE_TIME_USE:
            self.assertEqual(["unprotected"] * 2, list(self.listed().values()))
        else:
            self.assertEqual({}, self.listed())

    def test_a_hold_works_while_the_host_is_down(self):
        (drive,) = self.add_host()
        server = self.boot()
        self.add_host("host2")
        self.take_down("host1")
        self.assertRaises(
            errors.PciCareError, self.openstack, openstack.Hold, "81:00.0"
        )

        mistyped = self.assertRaises(errors.PciCareError, self.listed, "--host=hots1")
        self.assertIn("Did you mean host1?", str(mistyped))

        held = self.openstack(openstack.Hold, "81:00.0", "--host", "host1", "-fjson")
        self.assertEqual(drive.address, json.loads(held)[0]["address"])
        self.delete(server)
        self.assertEqual(["held"], list(self.listed("--host", "host1").values()))
        self.start("host1")

        self.wait_for(drive, "held")
        self.assert_kept(drive, server)
        self.ask("release", drive)
        self.assert_comes_back(drive)
