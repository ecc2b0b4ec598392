"""The embedded cloud, operated from a controller over oslo.messaging's fake broker."""

import contextlib
import datetime
import io
import json
import time
from unittest import mock

from nova import context
from nova.db.api import api as api_db
from nova.db.main import api as db
import sqlalchemy as sa

from nova_pcicare.boundary import cell_mappings, connection, patching
from nova_pcicare.services import controller
from testbed.embedded import cloud

_API_DATABASE = "sqlite:///api"


class Terminal(io.StringIO):
    def isatty(self):
        return True


def seconds_until(timestamp):
    moment = datetime.datetime.strptime(timestamp, "%Y-%m-%dT%H:%M:%S%z")
    return moment.timestamp() - time.time()


class Controller:
    """Runs commands as on a controller. Part of a ``Cloud``."""

    #: The names of cells whose databases do not answer.
    dead_cells = frozenset()

    def controller_settings(self, more=""):
        settings = self.state_dir / "controller.conf"
        settings.write_text(
            "[DEFAULT]\nhost = controller\ntransport_url = fake:/\n"
            "service_down_time = 86400\n"
            f"[api_database]\nconnection = {_API_DATABASE}\n"
            f"[pcicare]\nstate_dir = {self.state_dir}/none\n{more}"
        )
        return settings

    @contextlib.contextmanager
    def as_a_controller(self):
        client = self.placement_client()
        with (
            mock.patch.object(cell_mappings, "open_database", self._open_database),
            mock.patch.object(connection, "placement_client", return_value=client),
        ):
            yield

    def on_controller(self, *arguments, stdin=None):
        """Run nova-pcicare where there is no ledger. Return as ``run_command`` does."""
        if "--reply-timeout" not in arguments:
            # The default is for a host that has a CPU to itself.
            arguments = *arguments, "--reply-timeout", str(cloud.PATIENCE)
        with self.as_a_controller():
            return self.run_with(self.controller_settings(), arguments, stdin)

    def operate(self, *arguments, status=0, stdin=None):
        """Return what a command prints, or its errors if it is to fail."""
        found, out, err = self.on_controller(*arguments, stdin=stdin)
        self.assertEqual(status, found, err or out)
        return err if status else out

    def rows(self, *arguments):
        return json.loads(self.operate(*arguments, "-f", "json"))

    def _open_database(self, url, options):
        return mock.Mock(connect=lambda: self._connect(url))

    @contextlib.contextmanager
    def _connect(self, url):
        """Nova's fixtures keep each database in memory, under a made-up URL."""
        admin, manager = context.get_admin_context(), api_db.context_manager
        for name, mapping in self.cell_mappings.items():
            if mapping.database_connection == url:
                if name in self.dead_cells:
                    raise sa.exc.OperationalError("", {}, OSError("refused"))
                context.set_target_cell(admin, mapping)
                manager = db.get_context_manager(admin)
        with manager.reader.using(admin) as session:
            yield session.connection()


class FleetCloud(Controller, cloud.JudgedCloud):
    REMOTE_COMMANDS = True
    CONTROLLER_HOOKS = True

    def setUp(self):
        self.dead_cells = set()
        super().setUp()

    def _setup_services(self):
        if self.CONTROLLER_HOOKS:
            controller.install()
            self.addCleanup(patching.restore_classes)
        super()._setup_services()

    def add_host(self, name="host1", drives=1, driver=None, **hardware):
        added = super().add_host(name, drives, driver, **hardware)
        for drive in added:
            self.wait_until(lambda d=drive: not self.reserved(d), "its first check")
        return added

    def stop(self, name):
        listener = getattr(self.computes[name].driver, "pcicare_listener", None)
        super().stop(name)
        # Nova 34's harness does not wait for a service to stop.
        if listener:
            listener.stop()
