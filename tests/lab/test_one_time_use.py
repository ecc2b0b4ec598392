"""One-time-use drives on a real cloud, judged by the bytes in their backing files."""

import json

from testbed.lab import api, control_plane
from testbed.lab.nodes import DRIVES, node
from testbed.lab.processes import wait_for
from tests.lab import base

A, B = map(base.Drive, DRIVES.values())

# An operator's script, as nova's example agent would run it.
ERASE_SCRIPT = """#!/bin/sh
set -e
device=/sys/bus/pci/devices/$1
[ -e "$device/driver" ] || echo "$1" > /sys/bus/pci/drivers_probe
until grep -qs live "$device"/nvme/*/state; do sleep 1; done
nvme format "/dev/$(ls "$device/nvme")" --namespace-id=0xffffffff --ses=1 --force
echo "$1" >> /run/erased
"""
BY_COMMAND = {"pcicare": {"cleaner_command": "sudo /usr/local/sbin/erase-drive"}}


class DriveTestCase(base.DriveTestCase):
    def delete_and_catch_mid_erase(self, server, drive):
        """Return with one namespace erased, and the write to the other held up."""
        drive.throttle(256 * 1024)
        self.addCleanup(lambda: node.guest.qemu.pid and drive.throttle(0))
        self.delete_server(server)
        wait_for("the erase to begin", lambda: drive.namespaces_with_tenant_bytes() < 2)
        self.assertEqual(1, drive.namespaces_with_tenant_bytes())

    def switch_to_no_iommu_and_a_script(self):
        if node.guest.qemu.pid and node.has_iommu():
            node.shut_down()
        if not node.guest.qemu.pid:
            node.boot(iommu=False)
        node.guest.write("/usr/local/sbin/erase-drive", ERASE_SCRIPT, 0o755)
        rule = "nova ALL = (root) NOPASSWD: /usr/local/sbin/erase-drive\n"
        node.guest.write("/etc/sudoers.d/erase-drive", rule, 0o440)
        self.need_node(BY_COMMAND, iommu=False)


class WithAnIommu(DriveTestCase):
    def test_create_delete_cleaned_by_an_unprivileged_service(self):
        self.need_node()
        user = node.guest.run(f"ps -o user= -p $(cat {node.PID_FILE})").stdout
        self.assertEqual("nova", user.strip())
        B.wait_until_offered()
        (server,) = self.tenants_on(A)
        self.assertEqual("vfio-pci", A.driver())
        listed = json.loads(node.pcicare("device", "list", "-f", "json"))
        self.assertEqual(["in-use", "clean"], [row["state"] for row in listed])
        self.assertTrue(A.is_intact())

        self.delete_server(server)

        self.assert_comes_back_clean(A)

    def test_placement_is_down_when_the_erase_ends(self):
        self.need_node()
        (server,) = self.tenants_on(A)
        self.delete_and_catch_mid_erase(server, A)
        placement = control_plane.daemon("placement")
        self.addCleanup(lambda: placement.pid or control_plane.start("placement"))

        placement.kill()
        A.throttle(0)
        wait_for("the erase to end", lambda: A.state() == "clean")
        self.assertEqual(0, A.namespaces_with_tenant_bytes())
        # A second erase would take these away.
        A.plant()
        control_plane.start("placement")
        control_plane.wait_for_api("placement")

        A.wait_until_offered()
        self.assertTrue(A.is_intact())


class NovaComputeDies(DriveTestCase):
    stage = 20

    def test_kill_9_in_mid_erase_and_a_delete_while_it_is_down(self):
        self.need_node()
        first, second = self.tenants_on(A, B)
        self.delete_and_catch_mid_erase(first, A)

        node.stop_compute("KILL")
        A.throttle(0)
        self.delete_locally(second)
        wait_for(
            "the orphaned privsep daemons to end",
            lambda: "privsep" not in node.guest.run("ps -e -o comm").stdout,
            pause=1,
        )
        # Bytes that only a new, whole erase will remove.
        A.plant()
        self.assertEqual([(1, 0), (1, 0)], [d.reserved_and_used() for d in (A, B)])
        self.assertIn("running", node.guest.run("virsh list").stdout)
        self.assertTrue(B.is_intact())
        self.need_node()

        self.assert_comes_back_clean(A)
        self.assert_comes_back_clean(B)
        self.assertEqual("", node.guest.run("virsh list --all --name").stdout.strip())


class SwappedDrives(DriveTestCase):
    stage = 70

    def test_two_stopped_servers_follow_their_swapped_drives(self):
        self.need_node()
        servers = self.tenants_on(A, B)
        for server in servers:
            self.act(server, "os-stop", "SHUTOFF")

        self.swap_bays()
        for server, drive, other in zip(servers, (A, B), (B, A)):
            self.act(server, "os-start", "ACTIVE")
            claimed = api.placement("GET", f"/allocations/{server}")["allocations"]
            self.assertIn(other.provider, claimed)
            self.assertTrue(drive.is_intact())

        self.swap_bays()
        for server, drive in zip(servers, (A, B)):
            self.delete_server(server)
            self.assert_comes_back_clean(drive)

    def swap_bays(self):
        """With the power off. They come up on vfio-pci, which hides their serials."""
        node.shut_down()
        node.guest.swap_bays(A.controller, B.controller)
        node.boot(iommu=True)
        for drive in (A, B):
            drive.bind("vfio-pci")
        self.need_node()


class PowerCut(DriveTestCase):
    stage = 80

    def test_power_cut_in_mid_erase(self):
        self.need_node()
        (server,) = self.tenants_on(A)
        self.delete_and_catch_mid_erase(server, A)

        node.guest.power_cut()

        self.assertEqual(1, A.namespaces_with_tenant_bytes())
        self.assertEqual((1, 0), A.reserved_and_used())
        # Any boot would do. This one is what the next stage needs.
        self.switch_to_no_iommu_and_a_script()
        self.assert_comes_back_clean(A)


class WithoutAnIommu(DriveTestCase):
    stage = 90

    def test_a_failed_spawn_ends_with_the_drive_erased_and_offered(self):
        self.switch_to_no_iommu_and_a_script()
        for drive in (A, B):
            drive.wait_until_offered()
            drive.plant()
        node.guest.run("rm -f /run/erased")

        create = "server create --flavor drive-a --image blank --nic none --wait doomed"
        result = base.openstack(*create.split())

        (server,) = api.compute("GET", "/servers/detail?name=doomed")["servers"]
        self.addCleanup(self.delete_server, server["id"])
        self.assertEqual((1, "ERROR"), (result.returncode, server["status"]))
        self.assertIn("passthrough of host PCI devices", node.compute_log())
        self.assert_comes_back_clean(A)
        self.assertEqual([A.address], node.guest.run("cat /run/erased").stdout.split())
        self.assertTrue(B.is_intact())
