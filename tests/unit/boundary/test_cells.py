"""Commands on a controller, in the set-ups that installers make."""

import io
import json
import logging
import pathlib
import types
from unittest import mock

import fixtures
import nova.conf
from nova.servicegroup.drivers import mc
import oslo_messaging
from oslo_utils import timeutils
import sqlalchemy as sa
import testtools

from nova_pcicare.boundary import cell_mappings, cells, remote
from nova_pcicare.cli import main, nova_conf
from testbed import nova_databases

CELL0 = "00000000-0000-0000-0000-000000000000"
TOP, OF_CELL = "rabbit://nova:a@127.0.0.1/", "rabbit://nova:b@127.0.0.1/cell1"


class ControllerCase(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.useFixture(fixtures.FakeLogger())
        self.directory = pathlib.Path(self.useFixture(fixtures.TempDir()).path)
        self.db = nova_databases.NovaDatabases(self.url, ("cell0", "cell1"))
        self.addCleanup(self.db.close)
        self.remap("cell0", uuid=CELL0)
        self.remap("cell1", transport_url=OF_CELL)

    def url(self, name):
        return f"sqlite:///{self.directory}/{name}.db"

    def remap(self, name, **columns):
        table = nova_databases.CELL_MAPPINGS
        change = table.update().where(table.c.name == name).values(columns)
        self.db.execute(self.db.api, change)

    def add_service(self, cell, host, topic, **columns):
        row = {"host": host, "topic": topic, "binary": f"nova-{topic}", **columns}
        self.db.execute(self.db.cells[cell], nova_databases.SERVICES.insert(), [row])

    def arguments(self, settings):
        path = self.directory / "nova.conf"
        path.write_text(self.db.nova_conf() + settings)
        return [f"--config-file={path}"]

    def conf(self, settings=""):
        return nova_conf.load(self.arguments(settings))


class SettingsTest(ControllerCase):
    def test_each_database_gets_its_connection_parameters(self):
        conf = self.conf(
            "connection_parameters = timeout=11\n"
            "[database]\nconnection_parameters = timeout=22\n"
        )
        found = cell_mappings.CellMappings(conf)
        for engine, wanted in (
            (found.api, 11000),
            (found.database(found.cells[1]), 22000),
        ):
            with engine.connect() as database:
                self.assertEqual(
                    wanted, database.scalar(sa.text("PRAGMA busy_timeout"))
                )

    def test_a_template_is_filled_in_and_a_brace_in_a_password_is_kept(self):
        self.remap("cell0", transport_url="{scheme}://{username}:{password}@other/")
        for password in ("a{b", "a{b}c", "{0}"):
            url = f"rabbit://nova:{password}@127.0.0.1/"
            self.remap("cell1", transport_url=url)
            conf = self.conf(f"[DEFAULT]\ntransport_url = {TOP}")
            found = [c.transport_url for c in cell_mappings.CellMappings(conf).cells]
            self.assertEqual(["rabbit://nova:a@other/", url], found)

    def test_any_option_of_novas_may_be_a_variable(self):
        self.remap("cell1", transport_url="{scheme}://{hostname}/cell1")
        for variable in ("$my_ip", "${my_block_storage_ip}", "${vnc.server_listen}"):
            url = f"transport_url = rabbit://{variable}/"
            conf = self.conf(f"[DEFAULT]\nmy_ip = 127.0.0.1\n{url}")
            cell = cell_mappings.CellMappings(conf).cells[1]
            self.assertEqual("rabbit://127.0.0.1/cell1", cell.transport_url)

    def test_an_unknown_variable_is_one_line_of_advice(self):
        out = io.StringIO()
        arguments = self.arguments("[DEFAULT]\ntransport_url = rabbit://$nowhere/")
        self.assertEqual(1, main.App(stderr=out).run([*arguments, "host", "list"]))
        self.assertRegex(out.getvalue(), r"^In transport_url.*Write \$\$[^\n]*\n$")

    def test_what_libraries_log_for_a_service_is_not_printed(self):
        @sa.event.listens_for(sa.engine.Engine, "connect")
        def say(*_):
            logging.getLogger("a_plugin").info("Registered")
            logging.getLogger("a_plugin").warning("Slow")

        self.addCleanup(sa.event.remove, sa.engine.Engine, "connect", say)
        out, err = io.StringIO(), io.StringIO()
        main.App(stdout=out, stderr=err).run([*self.arguments(""), "host", "list"])
        self.assertEqual({"Slow"}, set(err.getvalue().split()))

    def test_heartbeats_in_a_cache_are_read_as_nova_wrote_them(self):
        cache = {
            "enabled": True,
            "backend": "dogpile.cache.dbm",
            "backend_argument": [f"filename:{self.directory}/cache"],
        }
        for name, value in cache.items():
            nova.conf.CONF.set_override(name, value, "cache")
            self.addCleanup(nova.conf.CONF.clear_override, name, "cache")
        long_ago = timeutils.utcnow().replace(year=2020)
        for host in ("alive", "dead", "forced"):
            forced = host == "forced"
            self.add_service(
                "cell1", host, "compute", created_at=long_ago, forced_down=forced
            )
        for host in ("alive", "forced"):
            service = types.SimpleNamespace(
                service_ref={"topic": "compute", "host": host}
            )
            mc.MemcachedDriver()._report_state(service)

        conf = self.conf(
            "[DEFAULT]\nservicegroup_driver = mc\n[cache]\nenabled = true\n"
            f"backend = {cache['backend']}\n"
            f"backend_argument = {cache['backend_argument'][0]}"
        )

        down = {each.host for each in cells.Cells(conf).services if each.down}
        self.assertEqual({"dead", "forced"}, down)


class BrokersTest(ControllerCase):
    """The broker is simulated: it has queues, each with its number of listeners."""

    def setUp(self):
        super().setUp()
        self.queues = {}
        self.patch(remote.Remote, "_client", self.client)

    def client(self, service, timeout):
        queues = self.queues.setdefault(service.transport_url or self.own_broker, {})

        def call(*args, **kwargs):
            listeners = queues.get(f"{remote.TOPICS[service.binary]}.{service.host}")
            if listeners is None:
                raise oslo_messaging.MessageUndeliverable("", "", "", "")
            if not listeners:
                raise oslo_messaging.MessagingTimeout("")
            return json.dumps({"result": {}})

        client = mock.MagicMock(call=call)
        connection = client.transport._driver._get_connection().__enter__()
        connection.channel = mock.Mock(
            queue_declare=lambda name, passive: mock.Mock(consumer_count=queues[name]),
            queue_delete=queues.pop,
        )
        return client

    def states(self, broker, settings=""):
        self.own_broker, out = broker, io.StringIO()
        arguments = self.arguments(f"[DEFAULT]\ntransport_url = {broker}\n{settings}")
        main.App(stdout=out).run([*arguments, "host", "list", "-f", "json"])
        rows = json.loads(out.getvalue())
        return {f"{row['cell']} {row['service']}": row["state"] for row in rows}

    def test_on_a_cells_conductor_the_services_above_it_are_not_misjudged(self):
        self.add_service("cell0", "one", "scheduler")
        self.add_service("cell1", "one", "conductor")
        self.queues = {
            TOP: {"scheduler.one": 1, "conductor.one": 1},
            OF_CELL: {"conductor.one": 1},
        }
        expected = {"cell0 nova-scheduler": "not-asked", "cell1 nova-conductor": "up"}
        self.assertEqual(expected, self.states(OF_CELL))

        # The cell's conductor would answer for this one, which has the same name.
        self.add_service("cell0", "one", "conductor")
        expected["cell0 nova-conductor"] = "not-asked"
        self.assertEqual(expected, self.states(OF_CELL))
        self.assertEqual(dict.fromkeys(expected, "up"), self.states(TOP))

    def test_a_top_conductor_that_seems_down_is_not_mistaken_for_the_cells(self):
        self.add_service("cell0", "one", "scheduler")
        self.add_service("cell0", "one", "conductor", forced_down=True)
        self.add_service("cell1", "one", "conductor")
        self.queues = {OF_CELL: {"conductor.one": 1, "scheduler.one": 1}}
        self.assertEqual("not-asked", self.states(OF_CELL)["cell0 nova-conductor"])

        # Its row may be all that is left of it, in a cloud with one broker.
        of_api = f"[database]\nconnection = {self.url('cell0')}"
        self.assertEqual("up", self.states(OF_CELL, of_api)["cell0 nova-scheduler"])

    def test_the_queue_of_an_uninstalled_plugin_is_removed(self):
        self.add_service("cell1", "one", "compute")
        queues = self.queues[OF_CELL] = {"pcicare.one": 0, "compute.one": 0}
        self.assertEqual({"cell1 nova-compute": "no-answer"}, self.states(TOP))
        self.assertIn("pcicare.one", queues)

        queues["compute.one"] = 1
        for _ in range(2):
            self.assertEqual({"cell1 nova-compute": "older-release"}, self.states(TOP))
            self.assertEqual({"compute.one": 1}, queues)
