"""Placement on MariaDB, where writes overlap. SQLite lets one in at a time."""

import contextlib
import pathlib
import shutil
import subprocess

import fixtures
from nova.tests import fixtures as nova_fixtures
from oslo_db.sqlalchemy import engines
from placement import db_api, deploy
from placement.db.sqlalchemy import migration
from placement.objects import resource_class, trait

#: Debian keeps it off an ordinary user's PATH.
SERVER = shutil.which("mariadbd") or shutil.which("mariadbd", path="/usr/sbin")


class PlacementDatabase(fixtures.Fixture):
    """In place of placement's own fixture. The server has a socket file and no port."""

    def __init__(self, conf_fixture, set_config):
        self._conf_fixture = conf_fixture

    def _setUp(self):
        url = self._start_server()
        self._let_writes_overlap()
        # Placement keeps this for the life of the process, and so for later tests.
        self._conf_fixture.config(group="placement_database", connection="sqlite://")
        db_api.configure(self._conf_fixture.conf)
        engine = engines.create_engine(
            url, max_overflow=64, max_retries=600, retry_interval=0.2
        )
        self.addCleanup(engine.dispose)
        self.addCleanup(db_api.placement_context_manager.patch_engine(engine))
        migration.create_schema(engine)
        forget_standard_names()
        self.addCleanup(forget_standard_names)
        deploy.update_database(self._conf_fixture.conf)

    def _let_writes_overlap(self):
        """Under native threads, nova's harness admits one writer to each database."""
        if harness := getattr(nova_fixtures, "DatabaseWriteLock", None):
            lock_of = harness._get_lock

            def lock_of_nova(fixture, url):
                is_sqlite = url.get_backend_name() == "sqlite"
                return lock_of(fixture, url) if is_sqlite else contextlib.nullcontext()

            self.useFixture(
                fixtures.MockPatchObject(harness, "_get_lock", lock_of_nova)
            )

    def _start_server(self):
        home = pathlib.Path(self.useFixture(fixtures.TempDir(rootdir="/tmp")).path)
        (home / "data" / "placement").mkdir(parents=True)
        options = {
            "datadir": home / "data",
            "socket": home / "socket",
            "log-error": home / "log",
            "user": home.owner(),
            "innodb-flush-log-at-trx-commit": 0,
            "character-set-server": "utf8mb3",
        }
        # Without grants, the server needs no system tables.
        switches = ["--no-defaults", "--skip-networking", "--skip-grant-tables"]
        server = subprocess.Popen(
            [SERVER, *switches, *(f"--{name}={options[name]}" for name in options)],
            stderr=subprocess.DEVNULL,
        )
        self.addCleanup(server.wait)
        self.addCleanup(server.kill)
        return f"mysql+pymysql://root@/placement?unix_socket={home}/socket"


def forget_standard_names():
    """Placement fills in its traits and resource classes once in a process."""
    trait._TRAITS_SYNCED = False
    resource_class._RESOURCE_CLASSES_SYNCED = False
