"""One guest for all the NVMe tests, and the ways to stage and judge its drives."""

import atexit
import contextlib
import functools
import json
import pathlib
import shutil
import struct
import sysconfig
import tempfile

import testtools

from testbed.lab import debian, tenant_data
from testbed.lab.guest import Controller, Guest, Namespace
from testbed.lab.layout import CHECKOUT

SECRET = b"TENANT-SECRET-16"
MIB = 1 << 20
PYTHON = "/usr/bin/python3 -IS"
WRITE_ERRORS = '[inject-error]\nevent = "pwritev_zero"\nerrno = "5"\n'

BYSTANDER = Controller("BYSTANDER", [Namespace(1)])
PLAIN = Controller("PLAIN", [Namespace(40)])
SMALL = Controller("SMALL", [Namespace(2)])
# The kernel names these two disks n1 and n2.
SPLIT = Controller(
    "SPLIT", [Namespace(2, {"nsid": 2}), Namespace(2, {"nsid": 5})], subsystem="split"
)
MEMORY = Controller("MEMORY", [Namespace(1)], {"cmb_size_mb": 1, "pmrdev": "pmr"})
FAULTY = Controller("FAULTY", [Namespace(1, blkdebug=WRITE_ERRORS)])
# Its virtual functions are off, so their controllers are offline.
SRIOV = Controller(
    "SRIOV",
    [Namespace(1, {"shared": False})],
    {"sriov_max_vfs": 2, "sriov_vq_flexible": 4, "sriov_vi_flexible": 2},
    subsystem="sriov",
)
ZONED = Controller("ZONED", [Namespace(2, {"zoned": True, "zoned.zone_size": "1M"})])
PORT_A = Controller("DUAL", [Namespace(1, {"shared": True})], subsystem="dual")
PORT_B = Controller("DUAL", [], subsystem="dual")
_ROOMY = [Namespace(tenant_data.SIZE_MIB)]
PAIR = [Controller("LEFT", _ROOMY), Controller('R"%s|*', _ROOMY, subsystem="right")]
ONE_TIME_USE = [PLAIN, SMALL, SPLIT, MEMORY, FAULTY, SRIOV, ZONED, *PAIR, PORT_A]
CONTROLLERS = [BYSTANDER, *ONE_TIME_USE, PORT_B]
#: A network card, on the root port after the drives'.
CARD = f"0000:{len(CONTROLLERS) + 1:02x}:00.0"
#: A display card and its audio, on the next.
GPU, AUDIO = (f"0000:{len(CONTROLLERS) + 2:02x}:00.{number}" for number in (0, 1))
#: Behind a bridge without ACS: a drive, and another device in its IOMMU group.
GROUPED, NEIGHBOUR = (f"0000:{len(CONTROLLERS) + 3:02x}:0{n}.0" for n in (1, 2))
#: A SATA controller with one disk.
SATA = "0000:00:1d.0"


class Refused(Exception):
    pass


def option_rom(contents):
    """Return an image for another kind of machine, which the BIOS does not run."""
    image = bytearray(4096)
    struct.pack_into("<HB21xH", image, 0, 0xAA55, 8, 0x40)
    struct.pack_into("<4s6xH4xH2xBB", image, 0x40, b"PCIR", 24, 8, 1, 0x80)
    image[0x100 : 0x100 + len(contents)] = contents
    return bytes(image)


@functools.cache
def boot():
    debian.install([*tenant_data.PACKAGES, "sudo", "udev"])
    directory = pathlib.Path(tempfile.mkdtemp(prefix="pcicare-nvme-"))
    atexit.register(shutil.rmtree, directory)
    memory = f"memory-backend-file,id=pmr,share=on,size=1M,mem-path={directory}/pmr"
    rom = directory / "rom"
    rom.write_bytes(option_rom(b"first"))
    (directory / "sata.img").write_bytes(bytes(tenant_data.SIZE_MIB * MIB))
    guest = Guest(
        directory,
        CONTROLLERS,
        iommu=True,
        kernel_args=["iommu=pt"],
        qemu_args=[
            *("-object", memory),
            *(
                "-device",
                "pcie-root-port,id=card,chassis=99,addr=1c.0,multifunction=on",
            ),
            *("-device", f"virtio-net-pci,id=nic,bus=card,romfile={rom}"),
            *("-device", "pcie-root-port,id=gpu,chassis=98,addr=1c.1"),
            *("-device", "bochs-display,bus=gpu,addr=0.0,multifunction=on,romfile="),
            *("-device", "ich9-intel-hda,bus=gpu,addr=0.1"),
            *("-device", "pci-bridge,id=carrier,chassis_nr=97,addr=1c.2"),
            *("-device", "nvme,serial=GROUPED,bus=carrier,addr=1"),
            *("-device", "pci-testdev,bus=carrier,addr=2"),
            *("-device", "ich9-ahci,id=sata,addr=1d.0"),
            *("-drive", f"id=sata0,if=none,format=raw,file={directory}/sata.img"),
            *("-device", "ide-hd,drive=sata0,bus=sata.0"),
        ],
    )
    guest.boot()
    atexit.register(guest.power_cut)
    specs = [{"address": guest.address(drive)} for drive in ONE_TIME_USE]
    specs.append({"vendor_id": "1af4", "product_id": "1041"})
    specs += [{"address": address} for address in (GPU, GROUPED, SATA)]
    guest.write(
        "/etc/nova/nova.conf",
        "[pcicare]\nstate_dir = /var/lib/nova\n[pcicare_privsep]\nhelper_command = "
        "sudo /usr/bin/privsep-helper --config-file /etc/nova/nova.conf\n[pci]\n"
        + "".join(
            f"device_spec = {json.dumps({**spec, 'one_time_use': 'yes'})}\n"
            for spec in specs
        ),
    )
    packages = sysconfig.get_path("purelib")
    guest.run(["sh", CHECKOUT / "tests/lab/nvme_setup.sh", CHECKOUT, packages])
    return guest


class RigTestCase(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.guest = boot()
        self.plant(BYSTANDER)
        self.addCleanup(self.assert_intact, BYSTANDER)

    def sh(self, line):
        return self.guest.run(line).stdout.strip()

    def ask(self, request, **arguments):
        exchange = "cat > /var/lib/nova/requests; cat /var/lib/nova/replies"
        text = json.dumps({"request": request, **arguments})
        reply = json.loads(self.guest.run(exchange, stdin=text, timeout=300).stdout)
        if "error" in reply:
            raise Refused(reply["error"], reply["trace"])
        return reply["result"]

    def clean(self, drive, serial=None, baseline=None, **options):
        return self.ask(
            "clean",
            address=self.guest.address(drive),
            serial=serial or drive.serial,
            baseline=baseline,
            options=options,
        )

    def inspect(self, drive):
        return self.ask("inspect", address=self.guest.address(drive))

    def sysfs(self, drive):
        return f"/sys/bus/pci/devices/{self.guest.address(drive)}"

    def controller(self, drive):
        return "/dev/" + self.sh(f"ls {self.sysfs(drive)}/nvme")

    def disk(self, drive):
        """Return the disk of a drive that has one, once the kernel has found it."""
        # QEMU 10 puts every drive in a subsystem, so sysfs has a path: nvme2c2n1.
        name = f"basename {self.sysfs(drive)}/nvme/*/nvme*n1 | sed 's/c[0-9]*n/n/'"
        return self.sh(
            f'until disk=/dev/$({name}); test -b "$disk"; do sleep 0.1; done; '
            'echo "$disk"'
        )

    def nvme(self, command, drive, arguments=""):
        device = self.controller(drive)
        return json.loads(self.sh(f"nvme {command} {device} {arguments} -o json"))

    def bind(self, drive, driver, override=""):
        self.bind_at(self.guest.address(drive), driver, override)

    def bind_at(self, address, driver, override=""):
        path = f"/sys/bus/pci/devices/{address}"
        self.sh(
            f"test ! -e {path}/driver || echo {address} > {path}/driver/unbind; "
            f"echo {driver} > {path}/driver_override; "
            f"echo {address} > /sys/bus/pci/drivers/{driver}/bind; "
            f"echo {override} > {path}/driver_override"
        )
        if driver == "nvme":
            self.sh(f"until grep -q live {path}/nvme/*/state; do sleep 0.1; done")

    def binding(self, drive):
        path = self.sysfs(drive)
        line = f"basename $(readlink {path}/driver); cat {path}/driver_override"
        return self.sh(line).split()

    @contextlib.contextmanager
    def running(self, command):
        """Run a command for that time, and wait for it to print "ready"."""
        process = self.sh(
            f": > /run/ready; {command} > /run/ready & "
            "until grep -q ready /run/ready; do sleep 0.1; done; echo $!"
        )
        try:
            yield
        finally:
            self.sh(
                f"kill {process}; while test -e /proc/{process}; do sleep 0.1; done"
            )

    def in_background(self, command):
        self.enterContext(self.running(command))

    def files(self, drive):
        indexes = range(len(drive.namespaces))
        return [self.guest.backing_file(drive, index) for index in indexes]

    def plant(self, drive, start=0, spare=0):
        for path in self.files(drive):
            with path.open("r+b") as file:
                file.seek(start)
                size = path.stat().st_size - start - spare
                file.write(SECRET * (size // len(SECRET)))

    def assert_intact(self, drive):
        for path in self.files(drive):
            self.assertFalse(path.read_bytes().replace(SECRET, b""), f"{path} changed")

    def assert_erased(self, drive):
        for path in self.files(drive):
            self.assertEqual(-1, path.read_bytes().find(SECRET), f"{path} has data")

    def assert_refused(self, pattern, action, *arguments, **options):
        error = self.assertRaises(Refused, action, *arguments, **options)
        self.assertRegex(error.args[0], pattern)
