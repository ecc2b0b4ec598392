"""Each mistake is found, on a made-up /sys."""

import json
import pathlib
import subprocess
import sys
import types
from unittest import mock

import fixtures

from nova_pcicare.cli import status_checks
from nova_pcicare.devices import checks as device_checks
from testbed.embedded import cloud, faults

status_checks.register_options()

ADDRESS = "0000:81:00.0"
OUR_FILTERS = [
    "nova.scheduler.filters.all_filters",
    "nova_pcicare.scheduler.filters.CompatImagePropertiesFilter",
]


class StatusTest(cloud.Cloud):
    def setUp(self):
        super().setUp()
        self.sysfs = pathlib.Path(self.useFixture(fixtures.TempDir()).path)
        self.useFixture(
            fixtures.MockPatchObject(device_checks, "PCI_DEVICES", self.sysfs)
        )
        (self.sysfs / ADDRESS / "iommu_group").mkdir(parents=True)
        ids = {"vendor": self.spec["vendor_id"], "device": self.spec["product_id"]}
        for name, value in (ids | {"class": "010802"}).items():
            (self.sysfs / ADDRESS / name).write_text(f"0x{value}\n")
        self.accepted = self.useFixture(
            fixtures.MockPatch("nova_pcicare.privsep.check", return_value=[ADDRESS])
        ).mock
        self.useFixture(fixtures.MockPatch("oslo_privsep.priv_context.init"))
        self.mounts = self.useFixture(
            fixtures.MockPatch("psutil.disk_partitions", return_value=[])
        ).mock
        (self.drive,) = self.add_host()
        self.flags(
            group="filter_scheduler",
            available_filters=OUR_FILTERS,
            enabled_filters=["CompatImagePropertiesFilter"],
        )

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

        with mock.patch("importlib.metadata.version", return_value="31.1.0"):
            self.assert_complains("Nova release", "FAILURE.*Install nova 32 to 34")
        with faults.placement_answers(409, "POST", "^/allocations"):
            self.assert_complains("Placement release", "FAILURE.*placement 14")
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
            ("pcicare", "cleaners", [], "Cleaners", "cleaner_command"),
        ):
            self.flags(group=group, **{option: value})
            self.assert_complains(check, f"FAILURE.*{fix}")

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
        settings.write_text(
            f"[DEFAULT]\ncompute_driver = ironic.IronicDriver\n"
            f"state_path = {self.state_dir}"
        )
        program = pathlib.Path(sys.prefix, "bin/nova-pcicare-status")
        result = subprocess.run(
            [program, "--config-file", settings, "upgrade", "check", "--json"],
            capture_output=True,
            text=True,
        )
        self.assertEqual((2, ""), (result.returncode, result.stderr))
        failed = [
            c["check"] for c in json.loads(result.stdout)["checks"] if c["result"]
        ]
        self.assertEqual(["Compute driver"], failed)
