"""The embedded cloud, driven through nova's API as its users would."""

import contextlib
import io
import json
import pathlib
import re
import sys
import time
from unittest import mock
from urllib import parse

import fixtures
from keystoneauth1 import adapter, session
from nova import context, objects
import nova.conf
from nova.db.api import api as api_db
from nova.db.main import api as db
from nova.scheduler.client import report
from nova.tests import fixtures as nova_fixtures
from nova.tests.fixtures import libvirt as fakelibvirt
from nova.tests.functional import fixtures as functional_fixtures
from nova.tests.functional.api import client
from nova.tests.functional.libvirt import base
from oslo_utils.fixture import uuidsentinel
import sqlalchemy as sa

from nova_pcicare import conf
from nova_pcicare.boundary import patching, placement
from nova_pcicare.cli import main
from nova_pcicare.devices.commands.placement_view import Fleet
from nova_pcicare.devices.hooks import reserved_moves
from nova_pcicare.devices.ledger import database
from nova_pcicare.hardware import host_udev
from testbed.embedded import drives, old_nova

CONF = nova.conf.CONF
conf.register(CONF)

PLUGIN = "pcicare.LibvirtDriver"
STOCK = "libvirt.LibvirtDriver"
IMAGE = "155d900f-4e14-4e4c-a73d-069cbf4541e6"
PATIENCE = 60
#: Statuses of a migration at which nova is no longer at work.
_RESTING = {"finished", "confirmed", "reverted", "completed", "done"}
_RESTING |= {"error", "failed", "cancelled"}
_BUS = "nova_pcicare.devices.nova_host.pci_bus"
_READER = "nova_pcicare.cleaners.disks.DiskReader"


class Cloud(base.ServersTestBase):
    ADMIN_API = True
    CAST_AS_CALL = False
    ADDITIONAL_FILTERS = ["NUMATopologyFilter", "PciPassthroughFilter"]
    microversion = "2.94"

    DRIVER = PLUGIN
    DEVICE_TYPE = "type-PCI"
    #: Whether the drives' PCI class is one of storage, whose data is kept by default.
    STORAGE = False
    #: Tags of the drives in device_spec.
    TAGS = {"one_time_use": "true"}
    #: Whether the drives have serial numbers, and contents that can be read.
    READABLE = False
    READER = drives.FileReader
    #: [pcicare] options.
    OPTIONS = {"clean_new_devices": False}
    #: Whether hosts listen for a controller, which the fake broker has them poll for.
    REMOTE_COMMANDS = False
    #: In seconds, between two checks of a condition.
    LONGEST_PAUSE = 0.2

    def setUp(self):
        product = {
            "type-PCI": fakelibvirt.PCI_PROD_ID,
            "type-PF": fakelibvirt.PF_PROD_ID,
        }
        self.spec = {
            "vendor_id": fakelibvirt.PCI_VEND_ID,
            "product_id": product[self.DEVICE_TYPE],
            "resource_class": "drive",
        }
        if old_nova.MIGRATES_DEVICES_LIVE:
            self.spec["live_migratable"] = "true"
        alias = self.spec | {"name": "drive", "device_type": self.DEVICE_TYPE}
        self.flags(group="pci", report_in_placement=True, alias=[json.dumps(alias)])
        self.offer(self.spec | self.TAGS)
        self.flags(group="filter_scheduler", pci_in_placement=True)
        self.flags(allow_resize_to_same_host=True, cpu_allocation_ratio=64)
        # Nova's wheel puts this under the environment's root.
        paste = pathlib.Path(sys.prefix, "etc/nova/api-paste.ini")
        self.flags(group="wsgi", api_paste_config=str(paste))
        self.state_dir = pathlib.Path(self.useFixture(fixtures.TempDir()).path)
        self.flags(group="pcicare", state_dir=str(self.state_dir), **self.OPTIONS)
        self.flags(group="pcicare", remote_commands=self.REMOTE_COMMANDS)
        super().setUp()
        self.flags(my_ip="127.0.0.1")
        if "response_validation" in CONF.api:
            self.flags(group="api", response_validation="ignore")
        if not old_nova.HAS_ONE_TIME_USE and self.DRIVER == PLUGIN:
            # These come with a placement on which moves need this controller hook.
            patching.on_classes(reserved_moves)
            self.addCleanup(patching.restore_classes)
        self.patch(host_udev, "RULE", self.state_dir / "udev.rules")
        self.judge = self.useFixture(drives.Judge())
        self.stub_out("nova.tests.fixtures.libvirt.Domain.migrateToURI3", self._migrate)
        self.stub_out("nova.virt.libvirt.LibvirtDriver.delete_instance_files", _nothing)
        self.stub_out("nova.pci.utils.is_physical_function", lambda *address: False)
        self._stub_disk_moves()
        if self.STORAGE:
            self.useFixture(drives.AsStorage())
        self._flavors = {}
        self.down = set()

    def useFixture(self, fixture):
        # Nova 32's harness does not keep it.
        if isinstance(fixture, functional_fixtures.PlacementFixture):
            self.placement_fixture = fixture
        # Nova 27's does not look at the switch.
        if (
            isinstance(fixture, nova_fixtures.CastAsCallFixture)
            and not self.CAST_AS_CALL
        ):
            return fixture
        used = super().useFixture(fixture)
        if isinstance(fixture, nova_fixtures.CellDatabases):
            # Its own target_cell switches every thread's database under one lock,
            # which stalls them all while one waits inside a cell.
            self.stub_out("nova.context.target_cell", fixture._real_target_cell)
        return used

    def _stub_disk_moves(self):
        def power_off(driver, context, instance, *args, **kwargs):
            driver.power_off(instance)
            return "{}"

        def cleanup_resize(driver, context, instance, network_info):
            # Nova's own reads CONF.host, which all hosts share here.
            if instance.host != driver.virtapi._compute.host:
                driver._undefine_domain(instance)

        driver = "nova.virt.libvirt.LibvirtDriver"
        self.stub_out(f"{driver}.migrate_disk_and_power_off", power_off)
        self.stub_out(f"{driver}._cleanup_resize", cleanup_resize)
        self.stub_out(f"{driver}.snapshot", _snapshot)

    def _migrate(self, domain, destination, params, flags):
        target = self.judge.connections[parse.urlparse(destination).netloc]
        target.defineXML(params["destination_xml"]).create()
        domain.complete_job()
        _remove(domain)

    def offer(self, *specs):
        self.flags(group="pci", device_spec=[json.dumps(spec) for spec in specs])

    # Hosts

    def add_host(self, name="host1", drives=1, driver=None, **hardware):
        """Start a compute host, and return its drives."""
        added = self.add_hardware(name, drives, **hardware)
        self.start(name, driver)
        return added

    def add_hardware(self, name, drives, virtual_functions=0, first_slot=0):
        hardware = fakelibvirt.HostPCIDevicesInfo(num_pfs=0, num_vfs=0)
        added = []
        for index in range(first_slot, first_slot + drives):
            bus, slot = 0x81 + index // 32, index % 32
            place = {"bus": bus, "slot": slot, "iommu_group": index, "numa_node": 0}
            kind = self.DEVICE_TYPE.removeprefix("type-")
            hardware.add_device(kind, function=0, vf_ratio=virtual_functions, **place)
            for function in range(1, virtual_functions + 1):
                hardware.add_device(
                    "VF", function=function, vf_ratio=1, parent=(bus, slot, 0), **place
                )
            added.append(self.judge.add(name, f"0000:{bus:02x}:{slot:02x}.0"))
        self.judge.connections[name] = self._get_connection(
            host_info=fakelibvirt.HostInfo(kB_mem=256 << 20),
            pci_info=hardware,
            hostname=name,
            # The first that can live-migrate a PCI device.
            libvirt_version=10_000_000,
            qemu_version=8_002_002,
        )
        return added

    def start(self, name, driver=None, cell=None):
        """Start nova-compute as a new process would, on the same hardware."""
        self.flags(compute_driver=driver or self.DRIVER)
        self.flags(group="pcicare", cleaner_command=self.cleaner_command(name))
        if root := self.compute_rp_uuids.pop(name, None):
            report.report_client_singleton()._clear_provider_cache_for_tree(root)
        with contextlib.ExitStack() as hardware:
            sysfs = self.judge.sysfs(name)
            hardware.enter_context(mock.patch(f"{_BUS}.DEVICES", sysfs))
            if self.READABLE:
                reader = self.READER(self.judge, name)
                hardware.enter_context(mock.patch(_READER, return_value=reader))
            place = {"cell_name": cell} if cell else {}
            self.start_compute(name, connection=self.judge.connections[name], **place)
        # Nova 34's harness does not wait for a slow stop, and later tests would fail.
        if devices := getattr(self.computes[name].driver, "pcicare_devices", None):
            self.addCleanup(devices.service.stop)
        if name in self.down:
            self._force_down(name, False)

    def cleaner_command(self, host):
        return self.judge.cleaner_command(host)

    def stop(self, name):
        self.computes.pop(name).stop()

    def take_down(self, name):
        self.stop(name)
        self._force_down(name, True)

    def restart(self, name="host1", driver=None):
        self.stop(name)
        self.start(name, driver)

    def rename(self, old, new):
        """As nova has it done: with no servers there, and the old service deleted."""
        (service,) = self.api.get_services(binary="nova-compute", host=old)
        self.api.api_delete(f"/os-services/{service['id']}")
        self.stop(old)
        self.judge.rename(old, new)
        self.start(new)

    def reinstall(self, name):
        """A new system disk, after the old service was deleted. The drives stay."""
        (service,) = self.api.get_services(binary="nova-compute", host=name)
        self.api.api_delete(f"/os-services/{service['id']}")
        self.down.discard(name)
        self.host_mappings.pop(name)
        self.compute_rp_uuids.pop(name, None)
        uuidsentinel._sentinels.pop(f"node_{name}")
        for domain in list(self.judge.connections[name]._vms.values()):
            _remove(domain)
        (self.state_dir / f"{name}.sqlite").unlink()

    def carry(self, drive, host, address):
        """Pull a drive, and put it into another host."""
        self.arrange({drive: None})
        drive.host = host
        self.arrange({drive: address})

    def end_partition(self, name):
        """The API refuses this after an evacuation, until the service restarts."""
        service = objects.Service.get_by_compute_host(self.cell_context(), name)
        service.forced_down = False
        service.save()
        self.down.discard(name)

    def power_off(self, name="host1"):
        reconciler = self.DRIVER == PLUGIN and self.reconciler(name)
        loop = reconciler and self.service(name)._loop._thread
        self.stop(name)
        if reconciler:
            # A real power cut leaves no thread behind.
            self.wait_until(lambda: not loop.is_alive(), "the reconciler to end")
            reconciler.workers.stop(PATIENCE)
        for domain in list(self.judge.connections[name]._vms.values()):
            if domain.isActive():
                domain.destroy()
        self.arrange({drive: drive.address for drive in self.judge.on(name)})

    def arrange(self, slots):
        """Pull these drives, and put each that has an address there."""
        for drive in slots:
            if drive.address:
                hardware = self.judge.connections[drive.host].pci_info
                del hardware.devices["pci_" + re.sub("[:.]", "_", drive.address)]
                self.judge.pull(drive)
        for drive, address in slots.items():
            if address:
                bus, slot = (int(part, 16) for part in re.split("[:.]", address)[1:3])
                self.judge.plug(drive, address)
                self.judge.connections[drive.host].pci_info.add_device(
                    "PCI", bus, slot, function=0, iommu_group=slot, numa_node=0
                )

    def swap(self, one, other):
        self.arrange({one: other.address, other: one.address})

    def _force_down(self, name, down):
        (service,) = self.api.get_services(binary="nova-compute", host=name)
        self.api.put_service(service["id"], {"forced_down": down})
        (self.down.add if down else self.down.discard)(name)

    def disable(self, name, disabled=True):
        (service,) = self.api.get_services(binary="nova-compute", host=name)
        status = "disabled" if disabled else "enabled"
        self.api.put_service(service["id"], {"status": status})

    def periodic(self, name="host1"):
        self.computes[name].manager.update_available_resource(self.cell_context())

    def cell_context(self):
        admin = context.get_admin_context()
        context.set_target_cell(admin, self.cell_mappings["cell1"])
        return admin

    # Servers

    def flavor(self, drives=1, vcpus=1, alias="drive", data=None):
        key = (drives, vcpus, alias, data)
        if key not in self._flavors:
            specs = {"pci_passthrough:alias": f"{alias}:{drives}"} if drives else {}
            specs |= {"pcicare:data": data} if data else {}
            self._flavors[key] = self._create_flavor(
                vcpu=vcpus, memory_mb=128, disk=1, ephemeral=0, extra_spec=specs
            )
        return self._flavors[key]

    def create(self, host=None, flavor=None):
        body = self._build_server(
            image_uuid=IMAGE,
            flavor_id=flavor or self.flavor(),
            networks="none",
            host=host,
        )
        return self.api.post_server({"server": body})

    def boot(self, host=None, flavor=None, expect="ACTIVE"):
        return self.rested(self.create(host, flavor), expect)

    def act(self, server, action, body=None, expect=None):
        self.api.post_server_action(server["id"], {action: body})
        return self.rested(server, expect)

    def migrate(self, server, host=None, expect="VERIFY_RESIZE"):
        return self.act(server, "migrate", host and {"host": host}, expect)

    def resize(self, server, flavor, expect="VERIFY_RESIZE"):
        return self.act(server, "resize", {"flavorRef": flavor}, expect)

    def live_migrate(self, server, host=None, expect="ACTIVE"):
        body = {"host": host, "block_migration": "auto"}
        return self.act(server, "os-migrateLive", body, expect)

    def delete(self, server):
        self.api.delete_server(server["id"])
        self.wait_until(lambda: not self._is_changing(server), "nova to finish")
        self.wait_until(lambda: self.show(server) is None, "the server to go")

    def show(self, server):
        try:
            return self.api.get_server(server["id"])
        except client.OpenStackApiNotFoundException:
            return None

    def migrations(self, server):
        found = self.api.api_get(f"/os-migrations?instance_uuid={server['id']}")
        return sorted(found.body["migrations"], key=lambda migration: migration["id"])

    def rested(self, server, expect=None):
        """Wait until nova has finished with a server, and return it."""

        def at_rest():
            found = self.show(server)
            if found["OS-EXT-STS:task_state"] or found["status"] in (
                "BUILD",
                "SHELVED",
            ):
                return None
            last = [migration["status"] for migration in self.migrations(server)[-1:]]
            if last == ["finished"] and found["status"] != "ERROR":
                return found if found["status"] == "VERIFY_RESIZE" else None
            if found["status"] == "VERIFY_RESIZE" or not _RESTING.issuperset(last):
                return None
            return found

        found = self.wait_until(
            lambda: not self._is_changing(server) and at_rest(),
            "the server to come to rest",
        )
        if expect:
            self.assertEqual(expect, found["status"], found.get("fault"))
        return found

    def _is_changing(self, server):
        """Polling the API would leave nova little of the CPU."""
        query = sa.text(
            "SELECT vm_state, task_state, (SELECT status FROM migrations "
            "WHERE instance_uuid = :uuid ORDER BY id DESC LIMIT 1) AS move "
            "FROM instances WHERE uuid = :uuid AND deleted = 0"
        )

        cell = self.cell_context()
        with db.get_context_manager(cell).reader.using(cell) as session:
            row = session.execute(query, {"uuid": server["id"]}).first()
        if row is None:
            query = sa.text("SELECT 1 FROM build_requests WHERE instance_uuid = :uuid")
            admin = context.get_admin_context()
            with api_db.context_manager.reader.using(admin) as session:
                return session.execute(query, {"uuid": server["id"]}).first()
        moving = row.move and row.move not in _RESTING
        return moving or row.task_state or row.vm_state in ("building", "shelved")

    def drives_of(self, server):
        """The drives in a server's guest, by libvirt's word."""
        host = self.show(server)["OS-EXT-SRV-ATTR:host"]
        domain = self.judge.connections[host].lookupByUUIDString(server["id"])
        return [self.judge.drives[host, at] for at in drives.addresses_of(domain)]

    def undefine(self, drive):
        for domain in self.judge.domains_on(drive):
            _remove(domain)

    # Placement

    def provider(self, drive):
        name = f"{drive.host}_{drive.address.upper()}"
        found = self.placement.get(f"/resource_providers?name={name}").body
        return next((rp["uuid"] for rp in found["resource_providers"]), None)

    def inventory(self, drive):
        (inventory,) = self._get_provider_inventory(self.provider(drive)).values()
        return inventory

    def reserved(self, drive):
        return self.inventory(drive)["reserved"]

    def used(self, drive):
        return sum(self._get_provider_usages(self.provider(drive)).values())

    def traits(self, drive):
        return set(self._get_provider_traits(self.provider(drive)))

    def set_inventory(self, drive, **fields):
        url = f"/resource_providers/{self.provider(drive)}/inventories"

        def written():
            body = self.placement.get(url).body
            for inventory in body["inventories"].values():
                inventory.update(fields)
            return self.placement.put(url, body, version="1.26").status == 200

        self.wait_until(written, "placement to take the inventory")

    # The plugin, as an operator sees it

    def run_command(self, *arguments, host="host1"):
        """Run nova-pcicare; return its exit status, output and errors."""
        settings = self.state_dir / f"{host}.conf"
        settings.write_text(
            f"[DEFAULT]\nhost = {host}\n[pcicare]\nstate_dir = {self.state_dir}\n"
        )
        return self.run_with(settings, arguments)

    def run_with(self, settings, arguments, stdin=None):
        out, err = io.StringIO(), io.StringIO()
        app = main.App(stdin=stdin or io.StringIO(), stdout=out, stderr=err)
        # Cliff would take over the logging of the whole process.
        with mock.patch.object(app, "configure_logging"):
            app.LOG = mock.Mock(error=lambda error, *args: err.write(str(error)))
            status = app.run(["--config-file", str(settings), *arguments])
        return status, out.getvalue(), err.getvalue()

    def ask(self, verb, drive, *arguments):
        status, out, err = self.run_command(
            "device", verb, drive.address, *arguments, host=drive.host
        )
        self.assertEqual(0, status, err)
        return out

    def fleet(self):
        """What the openstack client's plugin works with."""
        return Fleet(self.placement_client())

    def placement_client(self):
        fixture = self.placement_fixture
        with_token = session.Session(additional_headers={"x-auth-token": fixture.token})
        return placement.AdapterClient(
            adapter.Adapter(with_token, endpoint_override=fixture.endpoint)
        )

    def shown(self, drive):
        return json.loads(self.ask("show", drive, "-f", "json"))

    def service(self, host="host1"):
        return self.computes[host].driver.pcicare_devices.service

    def reconciler(self, host="host1"):
        return self.service(host)._reconciler

    def record(self, drive):
        host = drive.host
        with database.Ledger(self.state_dir, host, retention=10).reading() as tables:
            return tables.get(drive.address)

    def settle(self, host="host1"):
        """Wait until the reconciler has looked at everything and has no more to do."""
        reconciler = self.reconciler(host)

        def snapshot():
            with reconciler.ledger.reading() as tables:
                return tables.in_slots()

        def quiet():
            before = snapshot()
            for _ in range(2):
                with mock.patch.object(
                    reconciler.schedule, "take_due", wraps=reconciler.schedule.take_due
                ) as passes:
                    reconciler.schedule.wake_all()
                    self.wait_until(lambda: passes.called, "a pass")
            return snapshot() == before and not reconciler.workers.busy()

        self.wait_until(quiet, "the reconciler to settle")

    def wait_until(self, condition, what, patience=PATIENCE):
        deadline, pause = time.monotonic() + patience, 0.01
        while not (result := condition()):
            if time.monotonic() > deadline:
                self.fail(f"Timed out waiting for {what() if callable(what) else what}")
            time.sleep(pause)
            pause = min(pause * 2, self.LONGEST_PAUSE)
        return result

    def wait_for(self, drive, state, waiting_for=""):
        def reached():
            record = self.record(drive)
            found = record and record.state.value == state
            return found and waiting_for in (record.waiting_for or "")

        self.wait_until(reached, lambda: f"{state}, not {self.record(drive)}")

    def assert_comes_back(self, drive, erasures=1):
        """Without a periodic task, a restart or any other push from the test."""
        self.wait_until(
            lambda: drive.erasures >= erasures and not self.reserved(drive),
            lambda: f"{drive} to come back: {self.record(drive)}",
        )
        self.assertEqual(
            (None, erasures, 0), (drive.tenant, drive.erasures, self.used(drive))
        )

    def assert_kept(self, drive, server):
        self.settle(drive.host)
        self.assertEqual((server["id"], 1), (drive.tenant, self.reserved(drive)))


class JudgedCloud(Cloud):
    """Fails any test in which a promise was broken."""

    def tearDown(self):
        self.assertEqual([], self.judge.dirty_handovers)
        self.assertEqual([], self.judge.live_erases)
        super().tearDown()


def _remove(domain):
    domain._transient = False
    domain.destroy()
    domain.undefine()


def _nothing(*args, **kwargs):
    return True


def _snapshot(driver, context, instance, image_id, update_task_state):
    update_task_state(task_state="image_pending_upload")
    update_task_state(
        task_state="image_uploading", expected_state="image_pending_upload"
    )
