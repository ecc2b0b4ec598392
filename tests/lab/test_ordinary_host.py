"""Tenants with LVM and md on their drives, on a host with udev's stock rules."""

import re

from testbed.lab import cloud, tenant_data
from testbed.lab.nodes import DRIVES, node
from tests.lab import base

A, B = map(base.Drive, DRIVES.values())
EVENTS = node.logs / "udev-events.log"


class TenantsTestCase(base.DriveTestCase):
    def setUp(self):
        super().setUp()
        self.data = {A: tenant_data.images()["lvm"], B: tenant_data.images()["md"]}

    def tenant_of_both(self):
        for drive in (A, B):
            drive.wait_until_offered()
        server = self.create_server(cloud.BOTH_DRIVES)
        for drive, images in self.data.items():
            drive.write(images)
            self.assertTrue(drive.namespaces_with_tenant_bytes())
        return server

    def seen_by_host(self, since):
        """List the volumes that udev has met, and the links named by tenants."""
        node.guest.run("udevadm settle")
        events = EVENTS.read_text()[since:].split("\n\n")
        made = r"DEVNAME=/dev/(?:dm-|md|bcache)\S*|/by-(?:part)?(?:label|uuid)/\S+"
        return sorted(
            {
                found
                for event in events
                if "DEVNAME=/dev/vda" not in event
                for found in re.findall(made, event)
            }
        )

    def assert_data_kept(self):
        for drive, images in self.data.items():
            self.assertTrue([path.read_bytes() for path in drive.files] == images)

    def assert_all_come_back(self):
        for drive in (A, B):
            self.assert_comes_back_clean(drive)
            drive.wait_until_parked()


class OrdinaryTenants(TenantsTestCase):
    stage = 60

    def test_stop_start_reboot_delete_and_a_delete_with_the_power_off(self):
        self.need_node()
        server = self.tenant_of_both()
        since = len(EVENTS.read_text())

        self.act(server, "os-stop", "SHUTOFF")
        self.assertEqual([], self.seen_by_host(since))
        self.assertEqual(["vfio-pci"] * 2, [A.driver(), B.driver()])
        self.act(server, "os-start", "ACTIVE")
        self.act(server, "reboot", "ACTIVE", {"type": "HARD"})
        self.assert_data_kept()
        self.delete_server(server)
        self.assert_all_come_back()

        second = self.tenant_of_both()
        node.guest.power_cut()
        self.delete_locally(second)
        node.boot(iommu=True)
        self.assertEqual(["nvme"] * 2, [A.driver(), B.driver()])
        self.assert_data_kept()
        self.need_node()

        self.assert_all_come_back()
        self.assertEqual([], self.seen_by_host(since))
        self.assertIn("DEVNAME=/dev/nvme", EVENTS.read_text()[since:])


class ActivatedBeforeUs(TenantsTestCase):
    """As after an upgrade, or by an initramfs that lacks the rule."""

    stage = 65

    def test_it_is_deactivated_and_no_guest_starts_on_a_mounted_drive(self):
        self.need_node()
        server = self.tenant_of_both()
        self.act(server, "os-stop", "SHUTOFF")
        node.guest.run("rm /etc/udev/rules.d/*pcicare*")
        since = len(EVENTS.read_text())
        node.shut_down()
        node.boot(iommu=True)
        seen = " ".join(self.seen_by_host(since))
        for made in ("/dev/dm-", "/dev/md", f"by-label/{tenant_data.LABEL}"):
            self.assertIn(made, seen)
        node.guest.run("mount -o ro /dev/tenant/data /mnt")

        self.need_node()

        B.wait_until_parked()
        self.act(server, "os-start", "SHUTOFF")
        self.assertIn("'tenant-data' is mounted on '/mnt'", node.compute_log())
        node.guest.run("umount /mnt")
        self.act(server, "os-start", "ACTIVE")
        left = node.guest.run("ls /sys/block /dev/disk/by-label", check=False).stdout
        self.assertNotRegex(left, f"dm-|{tenant_data.LABEL}")
        self.delete_server(server)
        self.assert_all_come_back()
