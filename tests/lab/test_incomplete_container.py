"""Nova-compute in a container without each thing that the manual lists."""

import contextlib

from oslo_privsep import capabilities

from testbed.lab import container, devstack, layout, tenant_data
from testbed.lab.nodes import node
from testbed.lab.processes import LabError, wait_for
from tests.lab.containers import SETTINGS, A, B, ContainerTestCase, inside


class WithOneThingMissing(ContainerTestCase):
    """These take it from the running container, since a start is slow."""

    stage = 40

    def setUp(self):
        super().setUp()
        self.need_container()
        A.wait_until_offered()
        A.wait_until_parked()

    @contextlib.contextmanager
    def changed(self, shell, change, undo):
        shell(change)
        try:
            yield
        finally:
            shell(undo)

    def assert_a_clean_waits(self, cause, pattern):
        A.plant()
        since = len(node.compute_log())
        node.pcicare("device", "clean", A.address)
        self.assert_waits(A, cause, pattern, since)
        self.assertTrue(A.is_intact())

    def end_the_daemon(self):
        """The next one starts with what the container then has."""
        service = f"$(cat {node.PID_FILE})"
        find = f"pgrep --ns {service} --nslist pid -x privsep-helper"
        for pid in node.guest.run(find, check=False).stdout.split():
            node.guest.run(f"kill {pid}; while test -e /proc/{pid}; do sleep 0.1; done")

    def test_the_hosts_pid_namespace(self):
        """Kolla lacks it always. No file in /sys lists a mount of minix."""
        ((check, words),) = self.complaints().items()
        self.assertEqual("Host access", check)
        self.assertRegex(words, "^WARNING This is not the host's PID namespace")
        path = f"/sys/bus/pci/devices/{A.address}/nvme/*"
        A.bind("nvme")
        node.guest.run(f"until ls {path}/nvme*n2; do sleep 0.1; done")
        disk = node.guest.run(f"basename {path}/nvme*n1 | sed 's/c[0-9]*//'").stdout
        A.plant()
        mount = (
            f"modprobe minix && mkfs.minix /dev/{disk.strip()} 1024 && "
            f"mount -t minix /dev/{disk.strip()} /mnt"
        )

        with self.changed(node.guest.run, mount, "umount /mnt"):
            since = len(node.compute_log())
            node.pcicare("device", "clean", A.address)
            self.assert_waits(A, None, "mounted outside this container", since)
            self.assertEqual(2, A.namespaces_with_tenant_bytes())

        self.assert_comes_back_clean(A)

    def test_the_hosts_dev(self):
        """An engine copies the nodes that exist when the container starts."""
        copy = (
            "mkdir -p /run/copy; mount -t tmpfs -o mode=755 tmpfs /run/copy; "
            "cp -ax /dev/. /run/copy; mount --move /run/copy /dev"
        )
        with self.changed(inside, copy, "umount --lazy /dev"):
            self.assert_named("Host access", "FAILURE.*/dev is not the host's")
            self.assert_a_clean_waits("dev", "share the host's /dev")
        self.assert_comes_back_clean(A)

    def test_a_writable_sys(self):
        remount = "mount -o remount,bind,{} /sys".format
        with self.changed(inside, remount("ro"), remount("rw")):
            self.assert_named("Host access", "FAILURE.*/sys is read-only")
            self.assert_a_clean_waits("permission", "Read-only file system")
        self.assert_comes_back_clean(A)

    def test_access_to_the_device_nodes(self):
        deny = "".join(
            f"echo {rule} > {container.DEVICE_RULES}/devices.deny; "
            for rule in (
                "'b *:* rw'",
                "c $(sed -n 's/ nvme$//p' /proc/devices):'* rw'",
            )
        )
        allow = f"echo a > {container.DEVICE_RULES}/devices.allow"
        with self.changed(inside, deny, allow):
            self.assert_named("Privileged daemon", "FAILURE.*may not open /dev/nvme")
            self.assert_a_clean_waits("permission", "Operation not permitted")
        self.assert_comes_back_clean(A)

    def test_cap_sys_admin(self):
        self.check_without_capability("sys_admin")

    def test_cap_dac_read_search(self):
        self.check_without_capability("dac_read_search")

    def check_without_capability(self, name):
        """A running process keeps its bounding set, so its sudo gets a smaller one."""
        setpriv = f"setpriv --bounding-set=-{name}"
        helper = layout.BIN / "nova-rootwrap"
        wrap = (
            f"mv {helper} /run/; chmod 755 /run/{helper.name}; "
            f"echo '#!/bin/sh\nexec {setpriv} /run/{helper.name} \"$@\"' "
            f"> {helper}; chmod 755 {helper}"
        )
        capability = f"CAP_{name.upper()}"
        without = [getattr(capabilities, capability)]
        self.assert_named("Privileged daemon", f"FAILURE.*needs {capability},", without)
        with self.changed(inside, wrap, f"mv /run/{helper.name} {helper}"):
            self.end_the_daemon()
            self.assert_a_clean_waits("privsep", "daemon is not running")
        self.assert_comes_back_clean(A)

    def test_sudo(self):
        rule = "/etc/sudoers.d/nova"
        with self.changed(inside, f"mv {rule} /run/", f"mv /run/nova {rule}"):
            self.end_the_daemon()
            self.assert_named("Privileged daemon", "FAILURE.*with sudo")
            self.assert_a_clean_waits("privsep", "with sudo")
        self.assert_comes_back_clean(A)

    def test_the_nvme_module(self):
        with self.changed(node.guest.run, "rmmod nvme", "modprobe nvme"):
            self.assert_named("Host access", "FAILURE.*modprobe nvme")
            self.assert_a_clean_waits("module", "nvme driver is not loaded")
        self.assert_comes_back_clean(A)

    def test_the_directory_of_the_metrics_holds_up_no_drive(self):
        directory = container.METRICS_DIRECTORY
        cover = f"mount -t tmpfs -o mode=755 tmpfs {directory}"
        with self.changed(inside, cover, f"umount {directory}"):
            self.assert_named("Host access", "FAILURE.*metrics_file")
            A.plant()
            node.pcicare("device", "clean", "--wait", A.address)
            self.assert_comes_back_clean(A)
            self.assertIn("Cannot write [pcicare] metrics_file", node.compute_log())


class ANewContainer(ContainerTestCase):
    stage = 45

    def replace_container(self):
        self.addCleanup(node.container.remove)
        node.container.remove()
        node.container.create()

    def start_compute(self, *extra):
        node.start_compute(devstack.plugin_settings(), SETTINGS, *extra)

    def test_without_the_ledgers_volume_and_without_blkid(self):
        """Only a drive that is not on record is searched for signatures."""
        self.need_container()
        for drive in (A, B):
            drive.wait_until_offered()
            drive.plant()
        node.pcicare("device", "hold", A.address)
        wait_for("the hold", lambda: A.reserved_and_used() == (1, 0))

        self.replace_container()
        (state_dir,) = devstack.plugin_settings()["pcicare"]["state_dir"]
        inside(
            f"install -d -o nova /image; mount --bind /image {state_dir}; "
            "mv /usr/sbin/blkid /run/"
        )
        self.start_compute()
        node.wait_for_compute()

        complaints = self.complaints()
        self.assertRegex(complaints["State directory"], "WARNING.*lose the ledger")
        self.assertRegex(complaints["Host access"], "FAILURE.*no blkid")
        self.assert_waits(B, "program", "no blkid")
        inside("mv /run/blkid /usr/sbin/")
        self.wait_for_log(B, "it is unknown, and contains")
        for drive in (A, B):
            self.assertEqual("held", drive.state())
            self.assertTrue(drive.is_intact())
        for drive in (A, B):
            node.pcicare("device", "release", drive.address)
            self.assert_comes_back_clean(drive)

    def test_without_the_hosts_udev_rules(self):
        self.need_container()
        server = self.create_server(A.flavor)
        A.write(tenant_data.images()["lvm"])
        self.replace_container()
        inside("umount /etc/udev/rules.d")
        node.guest.run("rm /etc/udev/rules.d/*pcicare*; udevadm control --reload")
        self.start_compute()
        node.wait_for_compute()
        self.assert_named("Host access", "FAILURE.*rules.d is this container's own")
        wait_for("the error", lambda: "container's own" in node.compute_log())

        self.delete_server(server)

        self.assert_comes_back_clean(A)

    def test_without_the_same_host_name(self):
        if not node.guest.qemu.pid:
            node.boot(iommu=True)
        if node.compute_is_running():
            node.stop_compute("KILL")
        A.plant()

        self.replace_container()
        self.start_compute({"DEFAULT": {"host": "3f2a9c"}})

        stopped = self.assertRaises(LabError, node.wait_for_compute)
        self.assertIn("nova-compute has stopped", str(stopped))
        self.assertIn("Possible rename detected", node.compute_log())
        self.assert_named("State directory", f"WARNING.*has one for {node.host}")
        self.assertTrue(A.is_intact())
