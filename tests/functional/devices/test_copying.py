"""A cold migration copies a server's NVMe drives, over TLS on loopback."""

import contextlib
import json
import socket
import threading
from unittest import mock

from nova import exception

from nova_pcicare.devices import traits
from testbed.embedded import cloud, fleet
from testbed.simulator import simulated_drives, simulated_nvme

DRIVER = "nova.virt.libvirt.LibvirtDriver"
WRITE, READ = 0x01, 0x02


class Killed(BaseException):
    """No handler of nova's or of ours sees it, as none sees a kill."""


class Copying(fleet.FleetCloud):
    STORAGE = True
    OPTIONS = {}

    def setUp(self):
        super().setUp()
        self.bay = self.useFixture(simulated_drives.SimulatedDrives())

    def cleaner_command(self, host):
        return ""

    def host_with(self, name, drives=1, **model):
        """No two hosts share an address, since the bay knows no hosts."""
        slots = self.add_hardware(name, drives, first_slot=len(self.bay.drives))
        for slot in slots:
            slot.nvme = self.bay.add(slot.address, **model)
        self.start(name)
        for slot in slots:
            self.wait_until(lambda s=slot: not self.reserved(s), "its first clean")
        return slots

    def server_with_data(self, **destination):
        (self.source,) = self.host_with("host1", shares=(8, 8))
        self.server = self.boot()
        self.source.nvme.scribble(1)
        self.data = self.source.nvme.contents()
        (self.target,) = self.host_with("host2", **destination)

    def assert_comes_back_clean(self, slot):
        self.wait_for(slot, "clean")
        self.wait_until(lambda: not self.reserved(slot), f"{slot} to be unreserved")
        self.assertEqual(({}, 0), (slot.nvme.media.pages, self.used(slot)))

    def assert_runs_on(self, slot):
        self.rested(self.server, "ACTIVE")
        self.assertEqual([slot], self.drives_of(self.server))
        self.assertTrue(self.judge.domains_on(slot)[0].isActive())
        self.settle(slot.host)
        self.assertEqual((self.data, 1), (slot.nvme.contents(), self.used(slot)))

    def assert_it_stayed(self):
        self.assert_runs_on(self.source)
        self.wait_until(lambda: self.record(self.target).server_uuid, "its claim")
        self.assert_comes_back_clean(self.target)

    def assert_refused_while_it_runs(self, because):
        with mock.patch(f"{DRIVER}._destroy") as stop:
            self.migrate(self.server, "host2", expect="ACTIVE")
        stop.assert_not_called()
        self.assertIn(because, self.why_it_failed())
        self.assert_it_stayed()

    def why_it_failed(self):
        def details():
            request = self.actions("migrate")[0]["request_id"]
            url = f"/servers/{self.server['id']}/os-instance-actions/{request}"
            events = self.api.api_get(url).body["instanceAction"]["events"]
            return " ".join(event["details"] or "" for event in events).strip()

        return self.wait_until(details, "the failure to be recorded")

    def actions(self, prefix):
        url = f"/servers/{self.server['id']}/os-instance-actions"
        found = self.api.api_get(url).body["instanceActions"]
        return [each for each in found if each["action"].startswith(prefix)]

    @contextlib.contextmanager
    def half_way(self):
        """Begin a migration, and hold its source's drive up at the second namespace."""
        reached, go_on = threading.Event(), threading.Event()

        def hold_up(command):
            if command.nsid == 2 and command.name.startswith("a read"):
                reached.set()
                go_on.wait(cloud.PATIENCE)

        self.source.nvme.before = hold_up
        self.api.post_server_action(self.server["id"], {"migrate": None})
        self.wait_until(reached.is_set, "the copy to be under way")
        self.wait_until(lambda: self.show(self.server)["progress"], "its progress")
        try:
            yield
        finally:
            go_on.set()


class CopyTest(Copying):
    def test_the_data_follows_and_the_source_is_erased_only_after_the_confirm(self):
        self.server_with_data()

        self.migrate(self.server)
        self.settle()
        self.assertEqual(self.data, self.source.nvme.contents())
        self.assertTrue(self.record(self.source).seal.can_tell)
        self.act(self.server, "confirmResize")

        self.assert_runs_on(self.target)
        self.assert_comes_back_clean(self.source)
        self.wait_until(lambda: self.actions("device_erased"), "the tenant's event")
        told = [each["action"] for each in reversed(self.actions("device_"))]
        self.assertEqual(["device_data_copied", "device_erased"], told)
        _, out, _ = self.on_controller(
            "audit", "--server", self.server["id"], "-f", "json"
        )
        self.assertIn(f"copied to drive {self.target.nvme.serial} of host2", out)
        self.assertIn(f"copied from drive {self.source.nvme.serial} of host1", out)

    def test_a_revert_returns_to_the_sources_data_and_a_second_try_works(self):
        self.server_with_data()
        self.migrate(self.server)
        self.target.nvme.scribble(2)

        self.act(self.server, "revertResize")
        self.assert_it_stayed()
        (told,) = self.wait_until(lambda: self.actions("device_erased"), "its event")
        self.assertIn("The server keeps its own", told["message"])

        self.act(self.migrate(self.server), "confirmResize")
        self.assert_runs_on(self.target)

    def test_what_a_tenant_made_of_two_drives_arrives_on_a_model_that_differs(self):
        first, second = self.host_with("host1", drives=2)
        server = self.boot(flavor=self.flavor(drives=2))
        first.nvme.namespaces.clear()
        first.nvme.add_namespace(3, flbas=1, dps=1)
        skipped = first.nvme.add_namespace(1)
        first.nvme.add_namespace(4, flbas=0x13)
        first.nvme.add_namespace(2, attached=False, flbas=2)
        del first.nvme.namespaces[skipped]
        first.nvme.scribble(1)
        data = [first.nvme.contents(), second.nvme.contents()]
        formats = simulated_nvme.FORMATS[::-1]
        targets = self.host_with("host2", 2, lba_formats=formats, capacity=2 << 20)

        self.migrate(server)

        self.assertEqual(data, [slot.nvme.contents() for slot in targets])
        self.assertEqual(data, [slot.nvme.contents() for slot in (first, second)])

    def test_a_resize_that_its_host_has_no_room_for_goes_to_another(self):
        self.server_with_data()
        self.disable("host1")

        self.act(self.resize(self.server, self.flavor(vcpus=2)), "confirmResize")

        self.assert_runs_on(self.target)

    def test_its_progress_shows_on_the_drive_and_on_the_server(self):
        self.server_with_data()
        with self.half_way():
            shown = self.shown(self.source)
            self.assertEqual(50, self.show(self.server)["progress"])
            self.assertEqual(0.5, shown["progress"])
            self.assertIsInstance(shown["seconds_left"], int)
            self.assertIn("copying to drive", shown["copy"])
        self.rested(self.server, "VERIFY_RESIZE")
        self.assertIn("copied from drive", self.shown(self.target)["copy"])


class FailureTest(Copying):
    def test_a_drive_that_drops_writes_fails_the_check(self):
        self.server_with_data()
        self.target.nvme.drops_writes = True

        self.migrate(self.server, expect="ACTIVE")

        self.assertIn("does not read back as it was written", self.why_it_failed())
        self.assert_runs_on(self.source)

    def cut_power(self, host):
        self.power_off(host)
        for slot in self.source, self.target:
            if slot.host == host:
                slot.nvme.reset(power_cycle=True)
        self.start(host)

    def test_a_source_that_is_killed(self):
        self.assert_the_source_recovers(self.restart)

    def test_a_source_that_loses_power(self):
        self.assert_the_source_recovers(self.cut_power)

    def assert_the_source_recovers(self, come_back):
        self.server_with_data()
        killed, dead = threading.Event(), threading.Event()
        manager = self.computes["host1"].manager

        def resize_instance(*args, real=manager.resize_instance, **kwargs):
            with contextlib.suppress(Killed):
                real(*args, **kwargs)
            dead.set()

        def kill(*args):
            killed.set()
            raise Killed

        manager.resize_instance = resize_instance
        with self.half_way(), mock.patch.object(self.service()._ends, "note", kill):
            self.wait_until(killed.is_set, "the kill")
        self.wait_until(dead.is_set, "its end")
        come_back("host1")

        self.assert_it_stayed()
        self.assertNotIn("Failed to revert", self.stdlog.logger.output)
        self.act(self.migrate(self.server), "confirmResize")
        self.assert_runs_on(self.target)

    def test_a_destination_that_restarts(self):
        self.server_with_data()
        with self.half_way():
            self.restart("host2")
        self.assert_it_stayed()

    def test_a_destination_that_loses_power(self):
        self.server_with_data()
        with self.half_way():
            self.cut_power("host2")
        self.assert_it_stayed()

    def test_a_server_that_is_deleted_meanwhile(self):
        self.server_with_data()
        with self.half_way():
            self.api.delete_server(self.server["id"])
            self.wait_until(lambda: not self.show(self.server), "the server to go")
            self.wait_for(self.source, "dirty")
        self.assert_comes_back_clean(self.source)
        self.assert_comes_back_clean(self.target)

    def test_a_guest_that_fails_to_start_on_its_copy_leaves_both(self):
        self.server_with_data()
        error = exception.InternalError("injected")
        with mock.patch(f"{DRIVER}.finish_migration", side_effect=error):
            self.migrate(self.server, expect="ERROR")

        self.act(self.server, "reboot", {"type": "HARD"})

        self.assert_runs_on(self.target)
        self.settle()
        self.assertEqual(self.data, self.source.nvme.contents())


class RefusalTest(Copying):
    def test_a_destination_that_is_too_small(self):
        self.server_with_data(capacity=1 << 19)
        self.assert_refused_while_it_runs("has 524288 bytes, of 1048576 needed")

    def test_one_that_lacks_a_format_takes_a_stopped_server_that_does_not_use_it(self):
        self.server_with_data(lba_formats=simulated_nvme.FORMATS[:3])
        self.assert_refused_while_it_runs("4096-byte blocks with 64 of metadata")

        self.act(self.server, "os-stop")
        self.act(self.migrate(self.server), "confirmResize", expect="SHUTOFF")

        self.assertEqual(self.data, self.target.nvme.contents())

    def test_a_source_with_no_free_port(self):
        self.server_with_data()
        with socket.create_server(("127.0.0.1", 0)) as taken:
            self.flags(group="pcicare", copy_ports=str(taken.getsockname()[1]))
            self.assert_refused_while_it_runs("widen [pcicare] copy_ports")

    def test_a_destination_with_an_earlier_release_is_not_chosen_or_is_refused(self):
        self.server_with_data()
        endpoint = self.computes["host2"].driver.pcicare_listener._server.dispatcher
        del endpoint.endpoints[0]._operations["copy_begin"]
        self.assert_refused_while_it_runs("Upgrade it")

        self.patch(self.service("host2")._cleaners, "copies", lambda device: False)
        self.service("host2")._discovery.checked.clear()
        self.settle("host2")
        self.assertNotIn(traits.COPYABLE, self.traits(self.target))
        self.migrate(self.server, expect="ACTIVE")
        self.assertIsNone(self.migrations(self.server)[-1]["dest_compute"])

    def test_a_request_for_no_migration_of_novas_writes_nothing(self):
        self.server_with_data()
        self.migrate(self.server)
        request = {"server": self.server["id"], "source": "host1", "drives": []}
        request |= {"migration": self.migrations(self.server)[0]["id"]}
        request |= {"ip_address": "127.0.0.1", "rehearsal": False}

        for host in "host1", "host2":
            begin = self.service(host).operations()["copy_begin"]
            self.assertRaisesRegex(Exception, "not moving", begin, **request)


class WithoutControllerHooksTest(Copying):
    CONTROLLER_HOOKS = False

    def test_the_data_follows_all_the_same(self):
        self.server_with_data()
        self.act(self.migrate(self.server), "confirmResize")
        self.assert_runs_on(self.target)


class DrainCheckTest(Copying):
    def test_each_server_gets_a_destination_while_any_is_left(self):
        self.host_with("host1", drives=3)
        servers = [
            self.boot(flavor=self.flavor(data=d)) for d in (None, "discard", None)
        ]
        self.host_with("host2")
        self.host_with("host3", capacity=1 << 19)
        self.host_with("host4")
        self.disable("host4")

        status, out, _ = self.on_controller(
            "host", "drain-check", "HOST1", "-f", "json"
        )

        rows = {row["server_uuid"]: row for row in json.loads(out)}
        first, discarding, _ = (rows[server["id"]] for server in servers)
        self.assertEqual(3, status)
        self.assertEqual(("copied", 1 << 20), (first["data"], first["bytes_to_copy"]))
        self.assertEqual("discarded", discarding["data"])
        self.assertEqual(
            {"host2", "host3", None}, {r["destination"] for r in rows.values()}
        )
        self.assertEqual([], self.rows("host", "drain-check", "host2"))

    def test_a_host_is_drained_reinstalled_and_then_decommissioned(self):
        self.server_with_data()
        archive = "--archive", str(self.state_dir / "archive.db")
        self.disable("host1")
        (row,) = self.rows("host", "drain-check", "host1")
        self.act(self.migrate(self.server, row["destination"]), "confirmResize")
        self.assert_comes_back_clean(self.source)
        self.operate("audit", "collect", *archive)

        self.stop("host1")
        backup = (ledger := self.state_dir / "host1.sqlite").read_bytes()
        erases = len(self.source.nvme.sanitizes)
        self.reinstall("host1")
        ledger.write_bytes(backup)
        self.start("host1")
        self.assert_comes_back_clean(self.source)
        self.assertEqual(erases, len(self.source.nvme.sanitizes))

        self.operate("audit", "collect", *archive)
        self.stop("host1")
        self.reinstall("host1")
        self.operate("audit", "collect", *archive)
        retire = "device", "retire", "--all", "--host", "host1", "--as", "returned"
        self.assertEqual(1, len(self.rows(*retire, *archive)))
        self.assert_runs_on(self.target)
