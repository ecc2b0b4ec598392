"""Each mistake is found, on a made-up /sys."""

import json
import os
import pathlib
import socket
import subprocess
import sys
import types
from unittest import mock

import fixtures

from nova_pcicare import privsep
from nova_pcicare.boundary import releases
from nova_pcicare.cli import status_checks
from nova_pcicare.devices import scheduling_checks, this_host
from nova_pcicare.hardware import host_udev
from testbed.embedded import cloud, faults

status_checks.register_options()

ADDRESS = "0000:81:00.0"
DEVTMPFS = types.SimpleNamespace(mountpoint="/dev", fstype="devtmpfs")
OUR_FILTERS = [
    "nova.scheduler.filters.all_filters",
    "nova_pcicare.scheduler.filters.CompatImagePropertiesFilter",
]


class StatusTest(cloud.Cloud):
    def setUp(self):
        super().setUp()
        self.root = pathlib.Path(self.useFixture(fixtures.TempDir()).path)
        self.sysfs = self.root / "devices"
        self.patch(this_host, "PCI_DEVICES", self.sysfs)
        self.plug_in(ADDRESS)
        (self.root / "drivers/nvme").mkdir(parents=True)
        self.patch(host_udev, "PROC", self.root / "proc")
        self.patch(host_udev, "RULE", self.root / "rules.d/pcicare.rules")
        self.pid_namespace = self.root / "proc/self/ns/pid"
        self.pid_namespace.parent.mkdir(parents=True)
        self.pid_namespace.symlink_to("pid:[4026531836]")
        self.accepted = self.useFixture(
            fixtures.MockPatch("nova_pcicare.privsep.check", return_value=[ADDRESS])
        ).mock
        self.forbidden = self.useFixture(
            fixtures.MockPatch("nova_pcicare.privsep.forbidden_nodes", return_value=[])
        ).mock
        self.useFixture(fixtures.MockPatch("oslo_privsep.priv_context.init"))
        self.mounts = self.useFixture(
            fixtures.MockPatch("psutil.disk_partitions", return_value=[DEVTMPFS])
        ).mock
        (self.drive,) = self.add_host()
        self.flags(
            group="filter_scheduler",
            available_filters=OUR_FILTERS,
            enabled_filters=["CompatImagePropertiesFilter"],
        )

    def plug_in(self, address):
        (self.sysfs / address / "iommu_group").mkdir(parents=True)
        ids = {"vendor": self.spec["vendor_id"], "device": self.spec["product_id"]}
        for name, value in (ids | {"class": "010802"}).items():
            (self.sysfs / address / name).write_text(f"0x{value}\n")

    def complaints(self, checks=status_checks.UpgradeChecks):
        results = {name: check(None) for name, check in checks._upgrade_checks}
        return {
            name: f"{r.code.name} {r.details}" for name, r in results.items() if r.code
        }

    def assert_complains(self, check, pattern, checks=status_checks.UpgradeChecks):
        self.assertRegex(self.complaints(checks).get(check, ""), pattern)

    def test_each_mistake_is_named_with_its_fix(self):
        # Not in setUp: a clean would load the driver, and leave its hooks installed.
        self.flags(group="oslo_messaging_notifications", driver=["pcicare"])
        providers = len(self._get_all_providers())
        self.assertEqual({}, self.complaints())
        self.assertEqual(providers, len(self._get_all_providers()))

        with mock.patch("importlib.metadata.version", return_value="26.3.0"):
            self.assert_complains("Nova release", "FAILURE.*Install nova 27 to 34")
        with faults.placement_answers(409, "POST", "^/allocations"):
            (found,) = scheduling_checks.placement_release()
            self.assertRegex(found.details, "older than 14.*controller hooks")
        with socket.create_server(("127.0.0.1", 0)) as taken:
            self.flags(group="pcicare", copy_ports=f" {taken.getsockname()[1]} ")
            self.assert_complains("Drive copies", "FAILURE.*is in use")
        self.accepted.return_value = []
        self.assert_complains("Privileged daemon", "FAILURE.*helper_command")
        (self.sysfs / ADDRESS / "iommu_group").rmdir()
        self.assert_complains("IOMMU", "FAILURE.*intel_iommu=on")
        nfs = types.SimpleNamespace(
            mountpoint=str(self.state_dir.parent), fstype="nfs4"
        )
        self.mounts.return_value = [nfs]
        self.assert_complains("State directory", "FAILURE.*nfs4")
        self.offer(self.spec | self.TAGS | {"physical_network": "physnet1"})
        self.assert_complains("PCI settings", "FAILURE.*physical_network")

        both = ["ImagePropertiesFilter", "CompatImagePropertiesFilter"]
        for group, option, value, check, fix in (
            (None, "compute_driver", cloud.STOCK, "Compute driver", cloud.PLUGIN),
            ("filter_scheduler", "enabled_filters", both, "Image filter", "Remove"),
            ("filter_scheduler", "available_filters", [], "Image filter", "Add"),
            ("filter_scheduler", "pci_in_placement", False, "PCI settings", "= true"),
            ("oslo_messaging_notifications", "driver", [], "Controller hooks", "Add"),
            ("pcicare", "copy_ports", "80-90", "Drive copies", "49152-49215"),
            ("pcicare", "cleaners", [], "Cleaners", "cleaner_command"),
        ):
            self.flags(group=group, **{option: value})
            self.assert_complains(check, f"FAILURE.*{fix}")

    def test_a_controller_may_name_the_stock_driver(self):
        self.flags(compute_driver=cloud.STOCK)
        self.flags(group="oslo_messaging_notifications", driver=["pcicare"])
        self.mounts.return_value = [
            types.SimpleNamespace(mountpoint="/", fstype="overlay")
        ]
        # A database connection does not make a controller of a host with drives.
        identity = self.useFixture(
            fixtures.MockPatch("nova.virt.node.read_local_node_uuid", return_value=None)
        ).mock
        self.assert_complains("Compute driver", "FAILURE")
        self.offer(self.TAGS | {"address": "0000:99:00.0"})
        self.assertEqual({}, self.complaints())
        # Nor of one on which nova-compute has run.
        identity.return_value = "5d1c7e0a-9b3f-4c26-8e42-b6f1c07a9d35"
        self.assert_complains("Compute driver", "FAILURE")

    def test_an_alias_must_give_the_drives_type(self):
        self.offer(self.spec | self.TAGS | {"resource_class": "nvme"})
        plain = {"name": "nvme", "resource_class": "CUSTOM_NVME"}
        physical = plain | {"name": "pf", "device_type": "type-PF"}

        def complaint(*aliases):
            self.flags(group="pci", alias=[json.dumps(alias) for alias in aliases])
            return self.complaints().get("PCI aliases", "")

        self.assertEqual("", complaint(plain))
        self.assertRegex(complaint(physical), "FAILURE.*no SR-IOV.*alias pf.*Remove")
        (self.sysfs / ADDRESS / "sriov_totalvfs").write_text("32\n")
        self.assertRegex(complaint(plain), f'FAILURE.*{ADDRESS}.*alias nvme.*"type-PF"')
        self.assertRegex(complaint(self.spec | plain), "FAILURE")
        self.assertEqual("", complaint(plain, physical))
        for other in (
            {"resource_class": "gpu"},
            {"traits": "a"},
            {"vendor_id": "0001"},
        ):
            self.assertEqual("", complaint(plain | other))

    def test_more_than_eight_like_devices_need_placements_options(self):
        settings = self.root / "placement.conf"
        self.flags(placement_config=str(settings))
        for bus in range(1, 8):
            self.plug_in(f"0000:0{bus}:00.0")
        self.assertNotIn("Like devices", self.complaints())

        self.plug_in("0000:08:00.0")
        self.assert_complains("Like devices", "WARNING.* 9 devices.*--placement-config")
        settings.write_text("[placement]\nmax_allocation_candidates = 1000\n")
        self.assert_complains("Like devices", r"set \[placement\] allocation_c")
        with settings.open("a") as file:
            file.write("allocation_candidates_generation_strategy = breadth-first\n")
        self.assertNotIn("Like devices", self.complaints())

    def test_each_thing_that_a_container_lacks_is_named(self):
        self.pid_namespace.unlink()
        self.pid_namespace.symlink_to("pid:[4026532201]")
        self.assert_complains("Host access", "FAILURE.*rules.d is this container's own")
        rules = types.SimpleNamespace(mountpoint=str(host_udev.RULE.parent), fstype="")
        self.mounts.return_value = [DEVTMPFS, rules]
        self.assert_complains("Host access", "WARNING.*PID namespace")
        self.flags(group="pcicare", metrics_file=str(self.root / "absent/a.prom"))
        self.assert_complains("Host access", "FAILURE.*metrics_file")
        self.forbidden.return_value = ["/dev/nvme0"]
        self.assert_complains("Privileged daemon", "FAILURE.*may not open /dev/nvme0")
        (ledger,) = self.state_dir.glob("*.sqlite")
        self.flags(host="3f2a9c")
        self.assert_complains("State directory", f"WARNING.*one for {ledger.stem}")
        with mock.patch("nova_pcicare.privsep.signatures._SEARCH_PATH", "/nowhere"):
            self.assert_complains("Host access", "FAILURE.*no blkid")
        with mock.patch("os.statvfs", return_value=mock.Mock(f_flag=os.ST_RDONLY)):
            self.assert_complains("Host access", "FAILURE.*/sys is read-only")
        self.mounts.return_value = [
            DEVTMPFS,
            types.SimpleNamespace(mountpoint="/dev", fstype="tmpfs"),
        ]
        self.assert_complains("Host access", "FAILURE.*/dev is not the host's")
        (self.root / "drivers/nvme").rmdir()
        self.assert_complains("Host access", "FAILURE.*modprobe nvme")

    def test_a_container_that_shares_the_hosts_processes_is_still_one(self):
        for process, device in ("1", "8:1"), ("self", "0:52"):
            (self.root / "proc" / process).mkdir(exist_ok=True)
            (self.root / "proc" / process / "mountinfo").write_text(
                f"30 1 {device} / / rw - any any rw\n"
            )
        self.assert_complains("Host access", "FAILURE.*rules.d is this container's own")

    def test_drives_that_share_an_iommu_group_are_named(self):
        other = "0000:81:01.0"
        self.plug_in(other)
        self.assertNotIn("IOMMU", self.complaints())
        (self.root / "7").mkdir()
        for address in (ADDRESS, other):
            (self.sysfs / address / "iommu_group").rmdir()
            (self.sysfs / address / "iommu_group").symlink_to(self.root / "7")
        self.assert_complains("IOMMU", f"WARNING.*shares IOMMU group 7 with {other}")

    def test_uninstalling_removes_the_udev_rule(self):
        host_udev.RULE.parent.mkdir()
        host_udev.RULE.touch()
        self.assert_complains("Udev rule", "FAILURE", status_checks.UninstallChecks)
        self.patch(privsep.context, "client_mode", False)
        self.flags(group="pcicare", features=["images"])
        self.restart()
        self.assertEqual({}, self.complaints(status_checks.UninstallChecks))

    def test_uninstalling_waits_for_an_erase(self):
        self.assertEqual({}, self.complaints(status_checks.UninstallChecks))
        self.drive.hang()
        self.ask("clean", self.drive)
        self.wait_for(self.drive, "cleaning")
        self.assert_complains(
            "Erases", "FAILURE.*being erased", status_checks.UninstallChecks
        )

    def test_the_command_prints_json_and_exits_with_the_worst_result(self):
        settings = self.state_dir / "nova.conf"
        # Where our Ironic driver adds nothing, the stock one is no mistake.
        fits = releases.fits_ironic_driver()
        driver = "ironic.IronicDriver" if fits else "pcicare.IronicDriver"
        settings.write_text(
            f"[DEFAULT]\ncompute_driver = {driver}\nstate_path = {self.state_dir}"
        )
        program = pathlib.Path(sys.prefix, "bin/nova-pcicare-status")
        command = [program, "--config-file", settings, "upgrade", "check"]
        table = subprocess.run(command, capture_output=True, text=True).stdout
        self.assertIn("Check: Nova release", table)
        self.assertNotIn("Check: IOMMU", table)
        self.assertRegex(table, "Not for this host.*IOMMU")

        result = subprocess.run(
            [*command, "-f", "json"], capture_output=True, text=True
        )
        self.assertEqual((2 if fits else 1, ""), (result.returncode, result.stderr))
        failed = [
            c["check"] for c in json.loads(result.stdout)["checks"] if c["result"]
        ]
        self.assertEqual(["Compute driver" if fits else "Nova release"], failed)
