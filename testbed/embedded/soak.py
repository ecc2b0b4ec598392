"""Random operations and faults through nova's API, on three hosts.

The verdict comes from the drives' bytes, libvirt, nova's claims and placement. The
ledger is read only as an operator would read it, to do what a stuck drive asks for.
"""

import collections
import contextlib
import dataclasses
import logging
import random
import re
import sqlite3
import threading
import traceback
from unittest import mock

import fasteners
from keystoneauth1.exceptions import ConnectFailure
from nova import exception
from nova.tests.functional.api import client
import oslo_messaging

from nova_pcicare.devices.ledger import database
from testbed.embedded import cloud, faults, soak_audit, soak_custody

DRIVES_PER_HOST = 3
MOST_SERVERS = 5


@dataclasses.dataclass
class Verdict:
    operations: collections.Counter
    handovers: int
    erasures: int
    dirty_handovers: list
    live_erases: list
    stranded: list
    #: What the operator had to do, on a drive's own word.
    interventions: collections.Counter
    false_answers: list


class Soak(soak_custody.CustodyEvents, soak_audit.Auditor, cloud.Cloud):
    READABLE = True
    OPTIONS = {"retry_interval": 0.05}
    # One operation is one request to nova's API, one start of a service, or one
    # of OTHERS. So a migration and its confirmation are two.
    USES = {
        "boot": 20,
        "delete": 13,
        "reboot": 2,
        "stop_and_start": 1,
        "migrate": 4,
        "resize": 3,
        "live_migrate": 3,
        "shelve": 3,
        "evacuate": 2,
        "local_delete": 3,
        "restart": 3,
    }
    OTHERS = {
        "failed_boot": 4,
        "failed_move": 2,
        "failed_copy": 2,
        "periodic": 3,
        "slow_cleaner": 6,
        "failing_cleaner": 2,
        "cleaners_recover": 5,
        "unreserve": 8,
        "delete_provider": 1,
        "placement_blip": 4,
        "placement_outage": 2,
        "libvirt_outage": 1,
        "conductor_outage": 1,
        "full_disk": 1,
        "plugin_off": 1,
        "operator": 10,
        "audit": 10,
        **soak_custody.EVENTS,
    }
    #: A stopped service would run on in this process, so nothing else may be under
    #: way when one stops.
    ALONE = {
        *("evacuate", "local_delete", "restart", "placement_outage", "plugin_off"),
        *("operator", "audit"),
        *soak_custody.ALONE,
    }
    #: Their mocks are undone in the right order only if one is in force at a time.
    MOCKING = {
        *("resize", "failed_boot", "failed_move", "failed_copy", "placement_blip"),
        *("libvirt_outage", "conductor_outage", "full_disk"),
    }

    def soak(self, seed, operations, patience=60, threads=1):
        """Stop early at the first dirty hand-over or live erase."""
        self.flags(group="notifications", notification_format="unversioned")
        self.random = random.Random(seed)
        self.servers, self._users = {}, {}
        self.interventions = collections.Counter()
        self.done = done = collections.Counter()
        self.hosts = ["host1", "host2", "host3"]
        self.install_drives(DRIVES_PER_HOST)
        self.begin_auditing(seed)
        self._turns = fasteners.ReaderWriterLock(
            threading.Condition, threading.current_thread
        )
        self._mocking = threading.Lock()
        self._crashes = []
        workers = [
            threading.Thread(target=self._operate, args=[operations])
            for _ in range(threads)
        ]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
        for crash in self._crashes:
            raise crash
        self.histories = {
            fault: self._history(fault.split()[0].rstrip(":"))
            for fault in (*self.judge.dirty_handovers, *self.judge.live_erases)
        }
        return Verdict(
            operations=done.copy(),
            stranded=[] if self._broken() else self._stranded(patience),
            handovers=self.judge.handovers,
            erasures=sum(drive.erasures for drive in self.drives),
            dirty_handovers=self.judge.dirty_handovers,
            live_erases=self.judge.live_erases,
            interventions=self.interventions,
            false_answers=self.false_answers,
        )

    def last_warnings(self):
        """What nova logs in one more periodic task of each host."""
        logging.disable(logging.INFO)
        for host in self.hosts:
            self.periodic(host)
        logging.disable(logging.WARNING)
        return self.stdlog.logger.output[-6000:]

    def _history(self, slot):
        """The end of its host's history, for whoever must explain a violation."""
        if self.DRIVER == cloud.STOCK:
            return []
        with self.reconciler(slot.partition("/")[0]).ledger.reading() as tables:
            query = "SELECT serial, entry FROM events ORDER BY id DESC LIMIT 40"
            return tables.connection.execute(query).fetchall()[::-1]

    def _operate(self, operations):
        names, weights = zip(*(self.USES | self.OTHERS).items())
        try:
            while sum(self.done.copy().values()) < operations:
                if self._broken() or self._crashes:
                    return
                self._perform(*self.random.choices(names, weights))
        except Exception as error:
            self._crashes.append(error)

    def _perform(self, name):
        with contextlib.ExitStack() as stack:
            turn = (
                self._turns.write_lock if name in self.ALONE else self._turns.read_lock
            )
            stack.enter_context(turn())
            self.note_operation(name)
            if name in self.MOCKING:
                stack.enter_context(self._mocking)
            # Nova may refuse, and a fault may leave a server stuck.
            with contextlib.suppress(client.OpenStackApiException, _Stuck):
                if getattr(self, f"do_{name}")() is not False and name in self.OTHERS:
                    self.done[name] += 1
            for server, user in self._users.copy().items():
                if user == threading.get_ident():
                    del self._users[server]
            if name in self.ALONE and not self._broken():
                self.stdlog.delete_stored_logs()
                self.notifier.reset()

    def _broken(self):
        return self.judge.dirty_handovers or self.judge.live_erases

    def _stranded(self, patience):
        self.do_cleaners_recover()
        self.mend_hardware()
        while self.servers:
            with contextlib.suppress(client.OpenStackApiException, _Stuck):
                self._delete(next(iter(self.servers.values())))

        def stranded():
            self.do_operator()
            return [
                repr(drive)
                for drive in self.plugged()
                if not self.provider(drive)
                or drive.tenant
                or self.reserved(drive)
                or self.used(drive)
            ]

        with contextlib.suppress(_Stuck):
            self.wait_until(lambda: not stranded(), "the drives", patience)
        return stranded()

    def wait_until(self, condition, what, patience=20):
        try:
            return super().wait_until(condition, what, patience)
        except AssertionError as error:
            raise _Stuck from error

    def create(self, *args, **kwargs):
        self.done["create"] += 1
        return super().create(*args, **kwargs)

    def act(self, server, action, *args, **kwargs):
        self.done[action] += 1
        self.let_go_of_copies(server, action)
        server = super().act(server, action, *args, **kwargs)
        self.check_nothing_is_lost(server, action)
        return server

    def delete(self, server):
        self.done["delete"] += 1
        super().delete(server)

    def start(self, name, driver=None):
        self.done["start"] += 1
        try:
            super().start(name, driver)
        except (exception.NovaException, ConnectFailure) as error:
            raise HostWedged(name) from error

    def _pick(self, *statuses):
        """Find a server that no other thread has, and keep it for this operation."""
        servers = list(self.servers.values())
        for server in self.random.sample(servers, len(servers)):
            if self._own(server, is_new=False):
                shown = self.show(server)
                if shown and (not statuses or shown["status"] in statuses):
                    return shown
                del self._users[server["id"]]
        return None

    def _own(self, server, is_new=True):
        mine = self._users.setdefault(server["id"], threading.get_ident())
        if is_new:
            self.servers[server["id"]] = server
        return mine == threading.get_ident()

    def _host(self):
        return self.random.choice(self.hosts)

    def _delete(self, server):
        self.stop_keeping(server)
        with contextlib.suppress(client.OpenStackApiNotFoundException):
            if self.api.get_server(server["id"])["OS-EXT-STS:task_state"]:
                reset = {"os-resetState": {"state": "error"}}
                self.api.post_server_action(server["id"], reset)
            self.delete(server)
        self.servers.pop(server["id"], None)

    def _finish_move(self, server):
        if server["status"] == "VERIFY_RESIZE":
            self.act(server, self.random.choice(["confirmResize", "revertResize"]))

    # Users. An operation that finds nothing to act on returns False.

    def do_boot(self):
        if len(self.servers) >= MOST_SERVERS:
            return False
        data = self.random.choice([None, None, "keep"])
        flavor = self.flavor(drives=self.random.choice([1, 1, 1, 2]), data=data)
        server = self.create(flavor=flavor)
        self._own(server)
        if self.rested(server)["status"] == "ERROR":
            self._delete(server)
        elif data:
            self.keep_drives_of(server)

    def do_failed_boot(self):
        with faults.spawn_fails(
            *self.random.sample(self.hosts, self.random.randint(1, 3))
        ):
            return self.do_boot()

    def do_delete(self):
        return bool(server := self._pick()) and self._delete(server)

    def do_reboot(self):
        server = self._pick("ACTIVE", "ERROR", "SHUTOFF")
        return bool(server) and self.act(server, "reboot", {"type": "HARD"})

    def do_stop_and_start(self):
        server = self._pick("ACTIVE")
        return bool(server) and self.act(self.act(server, "os-stop"), "os-start")

    def do_migrate(self):
        server = self._pick("ACTIVE", "SHUTOFF")
        return bool(server) and self._finish_move(self.migrate(server, expect=None))

    def do_resize(self):
        if not (server := self._pick("ACTIVE", "SHUTOFF")):
            return False
        flavor = self.flavor(
            self.random.choice([1, 2]),
            server["flavor"]["vcpus"] % 2 + 1,
            data=server["flavor"]["extra_specs"].get("pcicare:data"),
        )
        with faults.preferring(server["OS-EXT-SRV-ATTR:host"]):
            self._finish_move(self.resize(server, flavor, expect=None))

    def do_failed_move(self):
        step = self.random.choice(["migrate_disk_and_power_off", "finish_migration"])
        error = exception.InternalError("injected")
        with mock.patch(f"nova.virt.libvirt.LibvirtDriver.{step}", side_effect=error):
            return self.random.choice([self.do_migrate, self.do_resize])()

    def do_failed_copy(self):
        with mock.patch.object(self.copies, "failing", True):
            return self.do_migrate()

    def do_live_migrate(self):
        server = self._pick("ACTIVE")
        return bool(server) and self.live_migrate(server, expect=None)

    def do_shelve(self):
        if not (server := self._pick("ACTIVE", "SHELVED_OFFLOADED")):
            return False
        if server["status"] == "ACTIVE":
            self.act(server, "shelve")
        self.act(server, "unshelve")

    def do_evacuate(self):
        return self._while_its_host_is_down(self.evacuate)

    def do_local_delete(self):
        return self._while_its_host_is_down(self._delete)

    def _while_its_host_is_down(self, action):
        if not (server := self._pick("ACTIVE", "SHUTOFF")):
            return False
        host = server["OS-EXT-SRV-ATTR:host"]
        self.take_down(host)
        try:
            action(server)
        finally:
            self.start(host)

    # Hosts and their faults

    def do_restart(self):
        self.restart(self._host())

    def do_periodic(self, host=None):
        try:
            self.periodic(host or self._host())
        except exception.ReshapeFailed as error:
            raise HostWedged(host) from error

    def do_slow_cleaner(self):
        self.random.choice(self.drives).hang()

    def do_failing_cleaner(self):
        self.random.choice(self.drives).fail()

    def do_cleaners_recover(self):
        for drive in self.drives:
            drive.hang(False)
            drive.fail(False)

    def do_unreserve(self):
        with_data = [d for d in self.plugged() if d.tenant and self.provider(d)]
        return bool(with_data) and self.set_inventory(
            self.random.choice(with_data), reserved=0
        )

    def do_delete_provider(self):
        drive = self.random.choice(self.plugged())
        if drive.tenant is None or not self.provider(drive) or self.used(drive):
            return False
        self.placement.delete(f"/resource_providers/{self.provider(drive)}")
        self.do_periodic(drive.host)

    def _some_traffic(self):
        return self.random.choice([self.do_boot, self.do_delete, self.do_delete])()

    def do_placement_blip(self):
        status, method = self.random.choice([(503, "GET"), (503, "PUT"), (409, "PUT")])
        after = self.random.randrange(12 if method == "GET" else 3)
        with faults.placement_answers(status, method, after=after, times=1):
            return self._some_traffic()

    def do_placement_outage(self):
        host = self._host()
        try:
            with faults.placement_answers(self.random.choice([None, 503])):
                self.do_cleaners_recover()
                self.restart(host)
        except HostWedged as error:
            # Stock nova too needs placement to start after an evacuation.
            frames = traceback.extract_tb(error.__cause__.__traceback__)
            if "_destroy_evacuated_instances" not in (frame.name for frame in frames):
                raise
            self.start(host)

    def do_libvirt_outage(self):
        connection = self.judge.connections[self._host()]
        error = faults.libvirt_error()
        with mock.patch.object(connection, "listAllDomains", side_effect=error):
            return self.do_delete()

    def do_conductor_outage(self):
        error = oslo_messaging.MessagingTimeout("injected")
        with mock.patch("nova_pcicare.devices.nova_host.servers.objects") as asked:
            asked.Instance.get_by_uuid.side_effect = error
            return self.do_delete()

    def do_full_disk(self):
        error = sqlite3.OperationalError("database or disk is full")
        with mock.patch(
            "nova_pcicare.devices.ledger.tables.Tables._store", side_effect=error
        ):
            return self._some_traffic()

    def do_plugin_off(self):
        """A tenant comes and goes under stock nova, and no one cleans up."""
        host = self._host()
        free = [
            drive
            for drive in self.judge.on(host)
            if self.provider(drive) and not self.reserved(drive)
        ]
        # Stock nova's own hand-overs are not what is on trial.
        if not free or any(drive.tenant for drive in free) or self._pick("ERROR"):
            return False
        if self.is_disturbed(host):
            return False
        self.stop(host)
        try:
            self.start(host, cloud.STOCK)
            server = self.create(host)
            self._own(server)
            self._delete(self.rested(server))
            for drive in free:
                self.set_inventory(drive, reserved=0)
        finally:
            if host in self.computes:
                self.stop(host)
            self.start(host)

    def do_operator(self):
        """Do for each drive what it says that it waits for."""
        if self.DRIVER == cloud.STOCK:
            return
        for drive in self.plugged():
            with contextlib.suppress(database.LedgerError):
                if (record := self.record(drive)) and record.waiting_for:
                    self._attend(drive, record)

    def _attend(self, drive, record):
        waiting_for = record.waiting_for
        if "the allocation" in waiting_for and not self.servers:
            for consumer in set(re.findall(r"[0-9a-f-]{36}", waiting_for)):
                self.placement.delete(f"/allocations/{consumer}")
            self.interventions["delete a leaked allocation"] += 1
        elif kind := self.attend_to_custody(drive, record):
            self.interventions[kind] += 1


class _Stuck(Exception):
    pass


class HostWedged(Exception):
    """Nova-compute can no longer start, or update its resources."""
