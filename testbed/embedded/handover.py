"""Carries a running one-host cloud from one process to the next, on a newer nova."""

import contextlib
import json
import os
import pathlib
import shutil
import sqlite3

from nova import context, objects
from nova.db import migration
from nova.db.api import api as api_db
from nova.db.main import api as main_db
from oslo_utils.fixture import uuidsentinel
from placement import db_api, deploy

from testbed.embedded import cloud, mariadb

HOST = "host1"


class UpgradedCloud(cloud.JudgedCloud):
    READABLE = True

    def setUp(self):
        self.saved = pathlib.Path(os.environ["PCICARE_UPGRADE_DIRECTORY"])
        # The harness draws the IDs of its cells and nodes anew in each process.
        with contextlib.suppress(FileNotFoundError):
            uuidsentinel._sentinels.update(self._read("uuids"))
        super().setUp()

    def save(self, **notes):
        """Stop nova-compute, and leave the guests running."""
        self.stop(HOST)
        for name, database in self._databases():
            with contextlib.closing(sqlite3.connect(self.saved / name)) as file:
                database.backup(file)
        shutil.copytree(self.state_dir, self.saved / "state")
        # Moved, since a new inode would mean that a drive was plugged in again.
        self.judge.sysfs(HOST).rename(self.saved / "sysfs")
        domains = self.judge.connections[HOST].listAllDomains(0)
        self._write("domains", [domain.XMLDesc(0) for domain in domains])
        self._write("tenants", [drive.tenant for drive in self.judge.on(HOST)])
        self._write("uuids", uuidsentinel._sentinels)
        self._write("notes", notes)

    def restore(self):
        """Migrate the databases and start nova-compute. Return the drives and notes."""
        for name, database in self._databases():
            with contextlib.closing(sqlite3.connect(self.saved / name)) as file:
                file.backup(database)
        migration.db_sync(database="api")
        migration.db_sync(context=self.cell_context())
        mariadb.forget_standard_names()
        deploy.update_database(self.placement_fixture.conf_fixture.conf)

        tenants = self._read("tenants")
        drives = self.add_hardware(HOST, len(tenants))
        shutil.copytree(self.saved / "state", self.state_dir, dirs_exist_ok=True)
        shutil.rmtree(self.judge.sysfs(HOST))
        (self.saved / "sysfs").rename(self.judge.sysfs(HOST))
        for drive, tenant in zip(drives, tenants):
            if tenant:
                drive.write(tenant)
        for xml in self._read("domains"):
            self.judge.connections[HOST].defineXML(xml).create()
        # Or the harness would map the host a second time.
        admin = context.get_admin_context()
        self.host_mappings[HOST] = objects.HostMapping.get_by_host(admin, HOST)
        self.start(HOST)
        # The harness sends no heartbeats, and the last one may be minutes old.
        service = objects.Service.get_by_compute_host(self.cell_context(), HOST)
        service.report_count += 1
        service.save()
        return drives, self._read("notes")

    def _databases(self):
        engines = {
            "api": api_db.get_engine(),
            "cell0": main_db.get_engine(),
            "cell1": main_db.get_engine(context=self.cell_context()),
            "placement": db_api.get_placement_engine(),
        }
        for name, engine in engines.items():
            with contextlib.closing(engine.raw_connection()) as connection:
                yield name, connection.driver_connection

    def _read(self, name):
        return json.loads((self.saved / f"{name}.json").read_text())

    def _write(self, name, value):
        (self.saved / f"{name}.json").write_text(json.dumps(value))
