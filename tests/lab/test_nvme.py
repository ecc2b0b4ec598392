"""The nvme and reset cleaners on a real kernel, unprivileged, with QEMU's drives."""

import hashlib
import random

from tests.lab.nvme_rig import (
    AUDIO,
    BYSTANDER,
    CARD,
    FAULTY,
    GPU,
    GROUPED,
    MEMORY,
    MIB,
    NEIGHBOUR,
    ONE_TIME_USE,
    PLAIN,
    PORT_A,
    PORT_B,
    PYTHON,
    SATA,
    SECRET,
    SMALL,
    SPLIT,
    SRIOV,
    ZONED,
    RigTestCase,
    option_rom,
)

VFIO_USER = f"{PYTHON} /opt/checkout/tests/lab/nvme_vfio_user.py"
TENANTS_COMMANDS = [
    "set-feature {device} -f 1 -v 3",
    "set-feature {device} -f 4 -v 280",
    "set-feature {device} -f 4 -v 0x100170",
    "set-feature {device} -f 5 -n {nsid} -v 0x10000",
    "set-feature {device} -f 6 -v 0",
    "set-feature {device} -f 8 -v 0x101",
    "format {device} -n {nsid} --force --lbaf 4",
    "format {device} -n {nsid} --force --lbaf 1 --ms 1 --pi 1",
    "format {device} -n 0xffffffff --force --lbaf 5",
    "detach-ns {device} -n {nsid} -c {ours}",
    "attach-ns {device} -n {nsid} -c {ours}",
]


class EraseTest(RigTestCase):
    def detach(self, drive, nsid):
        ours = self.nvme("id-ctrl", drive)["cntlid"]
        self.sh(f"nvme detach-ns {self.controller(drive)} -n {nsid} -c {ours}")

    def attached(self, drive):
        return [entry["nsid"] for entry in self.nvme("list-ns", drive)["nsid_list"]]

    def reformat(self, drive, arguments):
        self.sh(f"nvme format {self.controller(drive)} -n 1 --force {arguments}")

    def test_each_method_that_qemu_has(self):
        for expected, options in (
            # QEMU would accept a crypto format, but does not advertise it.
            ("format-user-data", {}),
            ("write-zeroes", {"methods": ["write-zeroes"]}),
            ("overwrite", {"methods": ["overwrite"]}),
        ):
            self.plant(PLAIN)
            report = self.clean(PLAIN, verification="full", **options)
            self.assert_erased(PLAIN)
            self.assertEqual((expected, "clear"), (report["method"], report["level"]))
            self.assertIn(
                f"{40 * MIB} bytes read back as blank", report["verification"]
            )
            self.assertEqual(["HW_NVME_WZS"], report["traits"])

    def test_detached_namespaces_under_native_multipath(self):
        baseline = self.inspect(SPLIT)["layout"]
        self.assertRegex(self.sh(f"ls {self.sysfs(SPLIT)}/nvme/*"), r"nvme\d+c\d+n1")
        for detached, method in (([2], "overwrite"), ([2, 5], "format-user-data")):
            self.plant(SPLIT)
            for nsid in detached:
                self.detach(SPLIT, nsid)
            self.clean(SPLIT, baseline=baseline, methods=[method])
            self.assert_erased(SPLIT)
            self.assertEqual([2, 5], self.attached(SPLIT))

    def test_a_drive_on_vfio_is_erased_and_given_back(self):
        self.addCleanup(self.bind, SMALL, "nvme")
        self.bind(SMALL, "vfio-pci", override="vfio-pci")
        self.plant(SMALL)
        self.assertIsNone(self.ask("identify", address=self.guest.address(SMALL)))
        self.assertEqual("SMALL", self.inspect(SMALL)["serial"])
        self.assert_intact(SMALL)
        self.clean(SMALL)
        self.assert_erased(SMALL)
        self.assertEqual(["vfio-pci", "vfio-pci"], self.binding(SMALL))

    def test_an_override_alone_is_kept(self):
        self.addCleanup(self.bind, SMALL, "nvme")
        self.bind(SMALL, "nvme", override="vfio-pci")
        self.clean(SMALL)
        self.assertEqual(["nvme", "vfio-pci"], self.binding(SMALL))

    def test_drives_that_swapped_numbers(self):
        before = self.controller(BYSTANDER), self.controller(SMALL)
        for drive in (BYSTANDER, SMALL):
            self.bind(drive, "vfio-pci")
        for _, drive in sorted(zip(before, (SMALL, BYSTANDER))):
            self.bind(drive, "nvme")
        self.assertEqual(before, (self.controller(SMALL), self.controller(BYSTANDER)))
        self.plant(SMALL)
        self.clean(SMALL)
        self.assert_erased(SMALL)

    def test_a_tenants_lba_format_is_undone(self):
        self.reformat(SMALL, "--lbaf 4")
        baseline = self.inspect(SMALL)["layout"]
        for recorded, flbas in ((baseline, 4), (None, 0)):
            self.reformat(SMALL, "--lbaf 1 --ms 1 --pi 1")
            self.plant(SMALL)
            self.clean(SMALL, baseline=recorded)
            self.assert_erased(SMALL)
            found = self.nvme("id-ns", SMALL, "-n 1")
            self.assertEqual((flbas, 0), (found["flbas"], found["dps"]))

    def test_formats_with_metadata_are_overwritten_in_full(self):
        self.addCleanup(self.reformat, SMALL, "--lbaf 0")
        for arguments, method, disk_is_empty in (
            ("--lbaf 7 --ms 1", "overwrite", True),
            ("--lbaf 7 --ms 1 --pi 1", "write-zeroes", True),
            ("--lbaf 7", "overwrite", False),
        ):
            self.reformat(SMALL, arguments)
            # With this as the baseline no format follows, which in QEMU would erase.
            baseline = self.inspect(SMALL)["layout"]
            size = self.sh(f"blockdev --getsize64 {self.disk(SMALL)}")
            self.assertEqual(disk_is_empty, size == "0")
            self.plant(SMALL, spare=2 * MIB % (4096 + 64))
            self.clean(SMALL, baseline=baseline, methods=[method], verification="full")
            self.assert_erased(SMALL)

    def test_controller_memory_is_cleared(self):
        self.addCleanup(self.bind, MEMORY, "nvme")
        self.bind(MEMORY, "vfio-pci", override="vfio-pci")
        window = (
            f'{PYTHON} -c \'import mmap; d = "{self.sysfs(MEMORY)}/"\n'
            'open(d + "enable", "w").write("1")\n'
            'f = open(d + "resource2", "r+b"); m = mmap.mmap(f.fileno(), 0)\n'
            f'print(m[-16:].hex()); m[-16:] = b"{SECRET.decode()}"; '
            "print(m[-16:].hex())\n"
            'open(d + "enable", "w").write("0")\''
        )
        unbind = (
            f"echo {self.guest.address(MEMORY)} > {self.sysfs(MEMORY)}/driver/unbind"
        )
        self.sh(unbind)
        self.assertEqual(SECRET.hex(), self.sh(window).split()[1])
        persistent = self.guest.directory / "pmr"
        with persistent.open("r+b") as file:
            file.write(SECRET * (MIB // len(SECRET)))
        output = self.clean(MEMORY)["output"]
        self.assertRegex(output, "controller memory buffer.*\n.*persistent memory")
        self.assertEqual(-1, persistent.read_bytes().find(SECRET))
        self.assertEqual(bytes(16).hex(), self.sh(window).split()[0])

    def test_a_smart_warning_is_erased_and_then_unfit(self):
        def warn(bits):
            self.guest.monitor(
                "qom-set",
                path=f"/machine/peripheral/{self.guest.device_id(SMALL)}",
                property="smart_critical_warning",
                value=bits,
            )

        self.addCleanup(warn, 0)
        warn(0b100)
        self.assertEqual(0b100, self.nvme("smart-log", SMALL)["critical_warning"])
        self.plant(SMALL)
        self.assertIn("reliability is degraded.", self.clean(SMALL)["unfit_reason"])
        self.assert_erased(SMALL)

    def test_an_io_error_fails_the_clean(self):
        self.plant(FAULTY)
        self.assert_refused("CommandFailed: .*Format NVM", self.clean, FAULTY)

    def test_our_decoding_agrees_with_nvme_cli(self):
        self.addCleanup(self.reformat, SMALL, "--lbaf 0")
        self.reformat(SMALL, "--lbaf 6 --ms 1 --pi 2 --pil 1")
        for drive in (SMALL, SPLIT):
            address = self.guest.address(drive)
            ours, namespaces, warnings = self.ask("decode", address=address)
            theirs = self.nvme("id-ctrl", drive)
            names = {
                "serial": "sn",
                "model": "mn",
                "firmware": "fr",
                "controller_id": "cntlid",
                "total_bytes": "tnvmcap",
                "unallocated_bytes": "unvmcap",
            }
            self.assertEqual(
                {key: str(theirs[names.get(key, key)]).strip() for key in ours},
                {key: str(value) for key, value in ours.items()},
            )
            self.assertEqual(ours["serial"], self.ask("identify", address=address))
            self.assertEqual([], warnings)
            self.assertEqual(self.attached(drive), [one["nsid"] for one in namespaces])
            for one in namespaces:
                theirs, form = (
                    self.nvme("id-ns", drive, f"-n {one['nsid']}"),
                    one["format"],
                )
                self.assertEqual(
                    [theirs[key] for key in ("nsze", "flbas", "dps", "nmic")],
                    [
                        one["blocks"],
                        form["index"] | form["extended"] << 4,
                        form["protection"],
                        one["shared"],
                    ],
                )
                self.assertEqual(
                    [(1 << entry["ds"], entry["ms"]) for entry in theirs["lbafs"]],
                    [(f["block_bytes"], f["metadata_bytes"]) for f in one["offered"]],
                )


class BaselineTest(RigTestCase):
    def feature(self, drive, number, nsid=0):
        line = f"nvme get-feature {self.controller(drive)} -f {number} -n {nsid}"
        return int(self.sh(line).rpartition(":")[2], 16)

    def state(self, drive):
        listed = self.sh(f"nvme list-ns {self.controller(drive)}").splitlines()
        attached = [int(line.partition(":")[2], 16) for line in listed]
        formats = [self.nvme("id-ns", drive, f"-n {n}")["flbas"] for n in attached]
        asked = [(1, 0), (4, 0), (6, 0), (8, 0), *((5, nsid) for nsid in attached)]
        return attached, formats, [self.feature(drive, *one) for one in asked]

    def serve_hostile_tenants(self, drive, seeds):
        baseline, installed = self.inspect(drive)["layout"], self.state(drive)
        ours = self.nvme("id-ctrl", drive)["cntlid"]
        for seed in seeds:
            chance, device = random.Random(seed), self.controller(drive)
            lines = [
                f"nvme {one} || true".format(
                    device=device, ours=ours, nsid=chance.choice(installed[0])
                )
                for one in chance.sample(TENANTS_COMMANDS, 8)
            ]
            self.sh("; ".join(lines))
            self.assertNotEqual(installed, self.state(drive), lines)
            self.plant(drive)
            method = ("format-user-data", "write-zeroes", "overwrite")[seed % 3]
            report = self.clean(
                drive, baseline=baseline, methods=[method], verification="full"
            )
            self.assert_erased(drive)
            found = report["unfit_reason"], self.state(drive)
            self.assertEqual((None, installed), found, lines)
            baseline = report["baseline"]

    def test_tenants_that_send_whatever_qemu_accepts(self):
        self.serve_hostile_tenants(SPLIT, range(3))

    def test_such_tenants_on_a_drive_with_sr_iov(self):
        self.serve_hostile_tenants(SRIOV, range(3, 6))

    def test_firmware_and_counters_agree_with_nvme_cli(self):
        baseline = self.inspect(SMALL)["layout"]
        firmware = baseline["state"]["firmware"]
        log = self.sh(f"nvme fw-log {self.controller(SMALL)}")
        self.assertEqual(1, firmware["slots"]["active"])
        self.assertIn(f"({firmware['slots']['revisions'][0]}", log)
        self.sh(f"dd if=/dev/zero of={self.disk(SMALL)} bs=1M count=2 oflag=direct")
        theirs = int(self.nvme("smart-log", SMALL)["data_units_written"]) * 512_000
        health = self.clean(SMALL, baseline=baseline)["health"]
        self.assertEqual(theirs, health["after_tenancy"]["bytes_written"])
        self.assertLess(abs(health["tenant_bytes_written"] - 2 * MIB), 512_000)

        firmware["running"] = "OTHER"
        report = self.clean(SMALL, baseline=baseline)
        self.assertIn("and not 'OTHER'", report["unfit_reason"])
        self.assertEqual("unknown", report["level"])

    def test_a_drive_with_sr_iov(self):
        address = self.guest.address(SRIOV)
        self.plant(SRIOV)
        self.assertIsNone(self.clean(SRIOV)["unfit_reason"])
        self.assert_erased(SRIOV)
        self.assertEqual(2, len(self.ask("secondaries", address=address)))

    def test_a_zoned_namespace_is_named(self):
        self.assert_refused("DeviceUnfit: Namespace 1 is a zoned", self.clean, ZONED)

    def test_qualification(self):
        before = self.state(SPLIT)
        self.plant(SPLIT)
        report = self.ask("qualify", address=self.guest.address(SPLIT))
        self.assert_erased(SPLIT)
        names = "format-user-data write-zeroes overwrite detach reformat restore"
        self.assertEqual(
            [(name, True) for name in names.split()],
            [(trial["name"], trial["works"]) for trial in report["trials"]],
            report["trials"],
        )
        self.assertEqual(before, self.state(SPLIT))


class HostUseTest(RigTestCase):
    def setUp(self):
        super().setUp()
        self.device = self.disk(PLAIN)
        self.sh(
            f"blkdiscard -fz -l 1M {self.device}; blockdev --rereadpt {self.device}"
        )

    def assert_left_alone(self, pattern):
        self.plant(PLAIN, start=39 * MIB)
        self.assert_refused(f"DeviceBusy: .*{pattern}", self.clean, PLAIN)
        self.assertTrue(self.files(PLAIN)[0].read_bytes().endswith(SECRET * (1 << 16)))

    def assert_signature(self, words):
        self.assertIn(words, self.inspect(PLAIN)["signature"])

    def test_data_is_found_and_named_with_or_without_nvme_commands(self):
        address = self.guest.address(PLAIN)
        readers = ("find_data", "as_plain_disks")
        self.sh(f"blkdiscard -fz {self.device}")
        self.assertEqual([None, None], [self.ask(r, address=address) for r in readers])
        self.ask("require_unused", address=address)

        self.sh(f"echo raw | dd of={self.device} bs=1M seek=20 conv=fsync")
        for reader in readers:
            self.assertIn("data with no signature", self.ask(reader, address=address))

        self.sh(f"mkfs.minix {self.device} 4096")
        self.assert_signature("minix")
        self.assertIn("minix", self.ask("as_plain_disks", address=address))

    def test_mounted(self):
        self.assertIsNone(self.inspect(SMALL)["signature"])
        self.sh(f"mkfs.ext4 -qF {self.device} 4M")
        self.assert_signature("ext4")
        self.sh(f"mount {self.device} /mnt")
        self.addCleanup(self.sh, "umount /mnt")
        self.assert_left_alone("is mounted on '/mnt'")

    def test_a_partition_mounted_outside_our_container(self):
        self.sh(f"addpart {self.device} 1 2048 8192; mkfs.ext4 -qF {self.device}p1")
        self.in_background(
            f"unshare -m sh -c 'mount {self.device}p1 /mnt; echo ready; exec sleep 999'"
        )
        self.assert_left_alone("p1 is mounted .* another mount namespace")

    def test_swap(self):
        self.sh(f"mkswap {self.device} 4096")
        self.assert_signature("swap")
        self.sh(f"swapon {self.device}")
        self.addCleanup(self.sh, f"swapoff {self.device}")
        self.assert_left_alone("swap")

    def test_a_tenants_lvm(self):
        only = f"--devices {self.device}"
        self.sh(f"vgcreate {only} tenant {self.device}")
        self.assert_signature("LVM")
        self.sh(f"lvcreate {only} --noudevsync -Zn -L4M -n data tenant")
        self.addCleanup(self.sh, "dmsetup remove --noudevsync tenant-data")
        self.assert_left_alone("LVM volume 'tenant-data'.*vgchange")

    def test_a_tenants_md_array(self):
        self.sh(f"mdadm -C /dev/md7 -R -l1 -n2 --size 4M {self.device} missing")
        self.addCleanup(self.assert_signature, "linux_raid_member")
        self.addCleanup(self.sh, "mdadm --stop /dev/md7")
        self.assert_left_alone("md array 'md7'.*--stop")

    def test_open_exclusively(self):
        self.in_background(
            f'{PYTHON} -uc \'import os, time; os.open("{self.device}", os.O_EXCL); '
            'print("ready"); time.sleep(999)\''
        )
        self.assert_left_alone("open exclusively")
        # What comes before any other cleaner.
        self.assert_refused(
            "DeviceBusy: .*open exclusively",
            self.ask,
            "require_unused",
            address=self.guest.address(PLAIN),
        )

    def test_open_through_vfio(self):
        self.addCleanup(self.bind, PLAIN, "nvme")
        self.bind(PLAIN, "vfio-pci")
        self.in_background(f"{VFIO_USER} {self.guest.address(PLAIN)}")
        self.assert_left_alone("through VFIO")


class GuardTest(RigTestCase):
    def test_the_daemon_has_four_capabilities_and_the_configured_addresses(self):
        expected = [SATA, *map(self.guest.address, ONE_TIME_USE), CARD, GPU, GROUPED]
        self.assertEqual(expected, self.ask("check"))
        status = self.sh("cat $(grep -ls 'Name:.privsep-helper' /proc/[0-9]*/status)")
        self.assertIn(f"CapEff:\t{1 << 21 | 0b11 << 6 | 1 << 2:016x}", status)

    def test_blkid_has_none_and_is_not_root(self):
        self.guest.write(
            "/run/blkid", "#!/bin/sh\ngrep -E '^(Uid|Cap[PE])' /proc/$$/status", 0o755
        )
        self.sh("mount --bind /run/blkid /usr/sbin/blkid")
        self.addCleanup(self.sh, "umount /usr/sbin/blkid")
        said = self.inspect(SMALL)["signature"].replace(" and ", " ")
        self.assertIn(f"Uid: {'65534 ' * 4}CapPrm: {0:016} CapEff: {0:016}", said)

    def test_a_drive_waits_while_a_guest_has_its_iommu_group(self):
        for address in (GROUPED, NEIGHBOUR):
            self.bind_at(address, "vfio-pci")
        with self.running(f"{VFIO_USER} {NEIGHBOUR}"):
            self.assert_refused(
                f"HostFault: A guest has {NEIGHBOUR}.*IOMMU group",
                self.ask,
                "inspect",
                address=GROUPED,
            )
        self.assertEqual("GROUPED", self.ask("inspect", address=GROUPED)["serial"])

    def test_a_drive_that_is_not_one_time_use(self):
        self.assert_refused("HostFault: .*not one_time_use", self.clean, BYSTANDER)

    def test_a_changed_serial_number(self):
        self.plant(SMALL)
        self.assert_refused("DeviceUnfit: .*serial", self.clean, SMALL, serial="OTHER")
        self.assert_intact(SMALL)

    def test_a_floor_that_the_drive_cannot_reach(self):
        self.plant(SMALL)
        self.assert_refused("DeviceUnfit", self.clean, SMALL, minimum_level="purge")
        self.assert_intact(SMALL)

    def test_a_name_in_dev_that_now_means_another_drive(self):
        self.plant(SMALL)
        for name in (self.controller, self.disk):
            ours, theirs = name(SMALL), name(BYSTANDER)
            self.sh(f"mv {ours} /dev/aside; cp -a {theirs} {ours}")
            try:
                self.assert_refused("is another device", self.clean, SMALL)
            finally:
                self.sh(f"mv /dev/aside {ours}")
        self.assert_intact(SMALL)

    def test_a_subsystem_that_serves_the_host_or_a_guest(self):
        self.plant(PORT_A)
        self.assert_refused(
            f"DeviceBusy: .*{self.guest.address(PORT_B)}", self.clean, PORT_A
        )
        self.bind(PORT_B, "vfio-pci")
        self.assert_refused("DeviceUnfit: .*serves controller", self.clean, PORT_A)
        self.assert_intact(PORT_A)


class ResetTest(RigTestCase):
    def test_a_card_is_reset_unless_the_host_uses_it(self):
        self.sh("ip link set eth0 up")
        self.assert_refused("DeviceBusy: .*eth0 is up", self.ask, "reset", address=CARD)
        self.sh("ip link set eth0 down")
        path = "/machine/peripheral/nic/virtio-backend"

        def started():
            status = self.guest.monitor("x-query-virtio-status", path=path)
            return bool(status["status"]["statuses"])

        self.assertTrue(started())
        report = self.ask("reset", address=CARD)
        self.assertEqual(("pci-reset", "reset"), (report["method"], report["level"]))
        self.assertFalse(started())

    def test_its_rom_is_read_under_each_driver(self):
        path = f"/sys/bus/pci/devices/{CARD}"
        digest = hashlib.sha256(option_rom(b"first")).hexdigest()
        baseline = self.ask("inspect_card", address=CARD)["layout"]
        self.assertEqual(f"sha256:{digest}", baseline["pci"]["rom"])
        self.assertIn("1af4:1041 revision 01", baseline["pci"]["ids"])
        self.addCleanup(
            self.sh,
            f"echo {CARD} > {path}/driver/unbind; echo > {path}/driver_override; "
            f"echo {CARD} > /sys/bus/pci/drivers_probe",
        )
        for change in (
            f"echo {CARD} > {path}/driver/unbind",
            f"echo vfio-pci > {path}/driver_override; "
            f"echo {CARD} > /sys/bus/pci/drivers_probe; "
            # With memory decoding off, as for a card that no firmware has set up.
            f"printf '\\0' | dd of={path}/config bs=1 seek=4 conv=notrunc",
        ):
            self.sh(change)
            report = self.ask("reset", address=CARD, baseline=baseline)
            self.assertIn("As in its baseline: IDs, option ROM", report["output"])
        baseline["pci"]["rom"] = "sha256:other"
        report = self.ask("reset", address=CARD, baseline=baseline)
        self.assertIn("its option ROM from", report["unfit_reason"])

    def test_a_gpu_with_audio_gets_a_bus_reset_if_the_whole_card_is_ours(self):
        def register(value=None):
            """Read one of the audio function's, and then set it."""
            path = f"/sys/bus/pci/devices/{AUDIO}"
            script = (
                f'import mmap; open("{path}/enable", "w").write("1")\n'
                f'f = open("{path}/resource0", "r+b"); m = mmap.mmap(f.fileno(), 0)\n'
                'words = memoryview(m).cast("I"); print(words[0x44 // 4])\n'
                f"words[0x44 // 4] = {value or 0}\n"
                f'open("{path}/enable", "w").write("0")'
            )
            return int(self.guest.run([*PYTHON.split(), "-c", script]).stdout)

        register(7)
        self.assertEqual(7, register(7))
        self.assertIn("Reset: bus.", self.ask("reset", address=GPU)["output"])
        self.assertEqual(0, register())

        self.sh("modprobe pci-stub")
        self.bind_at(AUDIO, "pci-stub")
        # This card has no reset of its own to fall back on.
        refusal = f"DeviceUnfit: .*pci-stub driver has {AUDIO}"
        self.assert_refused(refusal, self.ask, "reset", address=GPU)

    def test_a_drive_is_never_passed_off_as_reset(self):
        address = self.guest.address(SMALL)
        self.assert_refused(
            "DeviceUnfit: .*storage", self.ask, "reset", address=address
        )


class VirtualFunctionTest(RigTestCase):
    def set_functions(self, count):
        path = self.sysfs(SRIOV)
        self.sh(f"echo 0 > {path}/sriov_drivers_autoprobe")
        self.sh(f"echo {count} > {path}/sriov_numvfs")

    def test_a_namespace_that_was_left_with_a_virtual_function(self):
        baseline, device = self.inspect(SRIOV)["layout"], self.controller(SRIOV)
        ours = self.nvme("id-ctrl", SRIOV)["cntlid"]
        other = self.ask("secondaries", address=self.guest.address(SRIOV))[0]
        self.set_functions(1)
        self.addCleanup(self.set_functions, 0)
        self.sh(f"nvme detach-ns {device} -n 1 -c {ours}")
        self.sh(f"nvme attach-ns {device} -n 1 -c {other}")
        self.plant(SRIOV)
        self.assert_refused("DeviceBusy: .*PCI function", self.clean, SRIOV)
        self.assert_intact(SRIOV)

        self.set_functions(0)

        self.assertIsNone(self.clean(SRIOV, baseline=baseline)["unfit_reason"])
        self.assert_erased(SRIOV)
        self.assertEqual([{"nsid": 1}], self.nvme("list-ns", SRIOV)["nsid_list"])
