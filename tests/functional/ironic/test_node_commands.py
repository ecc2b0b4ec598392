"""nova-pcicare node list and show, against Ironic's and placement's APIs."""

import contextlib
import io
import json
import pathlib
from unittest import mock

import fixtures

from nova_pcicare.cli import main
from testbed.embedded.ironic import cloud


class NodeCommandsTest(cloud.Cloud):
    def setUp(self):
        super().setUp()
        self.useFixture(fixtures.EnvironmentVariable("no_proxy", "*"))
        self.settings = {
            "ironic": f"auth_type = none\nendpoint_override = {self.ironic.url}\n"
            "shard = a",
            "placement": "auth_type = admin_token\n"
            f"token = {self.placement.fixture.token}\n"
            f"endpoint = {self.placement.fixture.endpoint}",
        }

    def node(self, *arguments):
        """What the command prints, or else its error."""
        path = pathlib.Path(self.useFixture(fixtures.TempDir()).path, "nova.conf")
        path.write_text("".join(f"[{k}]\n{v}\n" for k, v in self.settings.items()))
        out = io.StringIO()
        app = main.App(stdout=out)
        app.LOG = mock.Mock()
        with (
            mock.patch.object(app, "configure_logging"),
            mock.patch("openstack.proxy.Proxy.get_endpoint", cloud.GET_ENDPOINT),
        ):
            status = app.run([f"--config-file={path}", "node", *arguments])
        return str(app.LOG.error.call_args.args[0]) if status else out.getvalue()

    @cloud.needs_to_see_shards
    def test_each_node_has_its_reason(self):
        self.flags(group="ironic", shard="a")
        self.order = self.ironic.enrol(9, shard="a")
        used, free, broken, cleaning, gone, moved, mended, refitted, late = self.order
        self.start()
        server = self.boot()
        self.ironic.start_cleaning(cleaning)
        self.ironic.delete(gone)
        self.ironic.set(moved, shard="b")
        for node in broken, mended, refitted:
            self.ironic.maintain(node)
        self.poll()
        self.ironic.set(refitted, resource_class="gpu")
        for node in mended, refitted:
            self.ironic.maintain(node, False)
        self.ironic.maintain(late)
        (new,) = self.ironic.enrol(1, shard="a")

        rows = {row["uuid"]: row for row in json.loads(self.node("list", "-fjson"))}

        self.assertEqual(10, len(rows))
        self.assertEqual(["offered", None], [*rows[free].values()][-2:])
        for node, state, reason in (
            (used, "reserved", f"holds instance {server['id']}"),
            (broken, "reserved", "is in maintenance (a secret of the operator's)"),
            (cleaning, "reserved", "is in state 'cleaning'"),
            (gone, "reserved", "is not in Ironic"),
            (moved, "reserved", "is outside the [ironic] shard"),
            (mended, "reserved", "is free in Ironic, and has not been offered yet"),
            (refitted, "reserved", "CUSTOM_GPU in Ironic, but CUSTOM_METAL"),
            (late, "offered", "should be reserved: it is in maintenance"),
            (new, "unregistered", "has not been registered"),
        ):
            self.assertEqual(state, rows[node]["state"], reason)
            self.assertIn(reason, rows[node]["reason"])
        listed = self.node("list", "--state", " Offered", "-fvalue", "-cuuid")
        self.assertEqual({free, late}, set(listed.split()))
        for node in used.upper(), gone:
            shown = json.loads(self.node("show", node, "-fjson"))
            self.assertEqual(rows[node.lower()]["reason"], shown["reason"])
            self.assertEqual([] if node == gone else [server["id"]], shown["consumers"])

    def test_a_build_that_has_not_reached_ironic_and_an_operators_text(self):
        self.settings["ironic"] = self.settings["ironic"].replace("shard = a", "")
        (node,) = self.begin(1)
        self.ironic.set(node, name="-rack1")
        seen = []
        self.wire.before("PATCH", node, lambda: seen.append(self.node("show", node)))
        server = self.boot()
        self.assertRegex(seen[0], f"(?s)reserved.*is allocated to {server['id']}")
        self.ironic.call("PUT", f"nodes/{node}/maintenance", {"reason": "a\n\x1b[2J"})
        self.assertIn("(a\\n\\x1b[2J)", self.node("show", "--", "-rack1"))
        self.assertIn('"\'-rack1"', self.node("list", "-fcsv"))

    def test_errors_name_the_fix(self):
        self.assertIn("There is no node 'rack9'", self.node("show", " rack9"))
        with contextlib.redirect_stderr(io.StringIO()) as usage:
            self.assertRaises(SystemExit, self.node, "show", "../drivers")
        self.assertIn("give a node's name or UUID", usage.getvalue())
        with mock.patch.dict(self.settings, ironic=""):
            self.assertIn("[ironic] auth_type: it is not set", self.node("list"))
        astray = f"auth_type = none\nendpoint_override = {self.ironic.url}"
        with mock.patch.dict(self.settings, placement=astray):
            self.assertIn("[placement]", self.node("list"))
