"""File-backed drives, and a judge of them that never looks at the ledger."""

import contextlib
import dataclasses
import itertools
import pathlib
import uuid

import fixtures
from nova import objects
from nova.tests.fixtures import libvirt as fakelibvirt

from nova_pcicare.cleaners import base, command, disks
from nova_pcicare.devices.nova_host import libvirt_view, relocation
from nova_pcicare.devices.reconciler.shield import Shield
from testbed.embedded import host_devices

SIZE = 4096
ERASE = pathlib.Path(__file__).with_name("erase")


class Drive:
    """A physical drive. It keeps its file when it changes slots."""

    def __init__(self, path, host):
        self.host = host
        #: None while it is in no slot.
        self.address = None
        self.serial = f"SN-{path.name}"
        #: Bound to vfio-pci, so that only a probe reads its serial number.
        self.vfio = False
        #: Not even a probe does.
        self.mute = False
        #: The slot in which a guest last had it, or to which its claim has moved since.
        self.home = None
        #: Why its data must not be erased, whatever nova says of its slot.
        self.kept_for = None
        #: An operator has asked for it to be erased under its slot's stopped server.
        self.is_replacement = False
        self.writes = 0
        self.path = path
        self.path.write_bytes(bytes(SIZE))

    def __repr__(self):
        return f"{self.host}/{self.address}"

    @property
    def tenant(self):
        """The server whose bytes are on it."""
        return self.path.read_bytes().strip(b"\0").decode()[:36] or None

    @property
    def erasures(self):
        log = self._beside("erased")
        return len(log.read_text().split()) if log.exists() else 0

    @property
    def data(self):
        """Only a copy gives two drives the same."""
        return self.path.read_bytes()

    def write(self, server_uuid):
        self.writes += 1
        if self.tenant != server_uuid:
            own = (
                server_uuid.encode().ljust(SIZE // 2, b"#") + uuid.uuid4().hex.encode()
            )
            self.path.write_bytes(own.ljust(SIZE, b"#"))

    def hang(self, hanging=True):
        self._flag("hangs", hanging)

    def fail(self, failing=True):
        self._flag("fails", failing)

    def _flag(self, name, wanted):
        if wanted:
            self._beside(name).touch()
        else:
            self._beside(name).unlink(missing_ok=True)

    def _beside(self, name):
        return self.path.with_name(f"{self.path.name}.{name}")


def addresses_of(domain):
    return [
        "{:04x}:{:02x}:{:02x}.{:x}".format(
            *(int(found[part], 16) for part in ("domain", "bus", "slot", "function"))
        )
        for found in host_devices.of(domain)
    ]


class Judge(fixtures.Fixture):
    """Has every guest write to its drives, and notes each broken promise."""

    def _setUp(self):
        self.directory = pathlib.Path(self.useFixture(fixtures.TempDir()).path)
        self.useFixture(host_devices.InDomains())
        self.drives = {}
        self.connections = {}
        self.dirty_handovers = []
        self.live_erases = []
        self.handovers = 0
        self._erasing = set()
        self._all = []
        self._numbers = itertools.count()
        #: Returns a reason, from outside libvirt, to keep a drive's data.
        self.wants = lambda drive: drive.kept_for

        def guest_starts(
            connection, domain, start=fakelibvirt.Connection._mark_running
        ):
            start(connection, domain)
            self._hand_over(connection.hostname, domain)

        def undefine(domain, undefine=fakelibvirt.Domain.undefine):
            # Nova's simulation forgets a running domain; libvirt keeps it.
            if domain.isActive():
                domain._transient = True
            else:
                undefine(domain)

        def clean(cleaner, job, clean=command.CommandCleaner.clean):
            host = pathlib.Path(cleaner._program(job.device).words[1]).name
            drive = self.drives.get((host, job.device.address))
            with self.erasing(drive) if drive else contextlib.nullcontext():
                return clean(cleaner, job)

        def move_claims(
            context, tracker, rows, moves, *more, move=relocation.move_claims
        ):
            host = objects.ComputeNode.get_by_id(context, tracker.node_id).host
            for each in moves:
                if drive := self.drives.get((host, each.new)):
                    drive.home = each.new
            move(context, tracker, rows, moves, *more)

        for owner, name, replacement in (
            (relocation, "move_claims", move_claims),
            (fakelibvirt.Connection, "_mark_running", guest_starts),
            (fakelibvirt.Domain, "undefine", undefine),
            (command.CommandCleaner, "clean", clean),
        ):
            self.useFixture(fixtures.MockPatchObject(owner, name, replacement))

    def add(self, host, address):
        return self.drives.get((host, address)) or self.plug(self.spare(host), address)

    def spare(self, host):
        self._all.append(Drive(self.directory / str(next(self._numbers)), host))
        return self._all[-1]

    def plug(self, drive, address):
        """Put a drive where the cleaner's script, and sysfs, show it."""
        self.drives[drive.host, address], drive.address = drive, address
        (self.sysfs(drive.host) / address).mkdir(parents=True)
        (self.directory / drive.host / address).symlink_to(drive.path)
        return drive

    def pull(self, drive):
        (self.directory / drive.host / drive.address).unlink()
        # Kept, so that its inode is not used again. Sysfs does not do that either.
        entry = self.sysfs(drive.host) / drive.address
        entry.rename(self.directory / f"unplugged-{next(self._numbers)}")
        del self.drives[drive.host, drive.address]
        drive.address = None

    def sysfs(self, host):
        return self.directory / host / "sysfs"

    def on(self, host):
        return [drive for (at, _), drive in sorted(self.drives.items()) if at == host]

    def rename(self, old, new):
        self.connections[new] = self.connections.pop(old)
        self.connections[new].hostname = new
        (self.directory / old).rename(self.directory / new)
        for drive in self.on(old):
            drive.host = new
            self.drives[new, drive.address] = self.drives.pop((old, drive.address))

    def cleaner_command(self, host):
        return f"'{ERASE}' '{self.directory / host}'"

    def domains_on(self, drive):
        return [
            domain
            for domain in list(self.connections[drive.host]._vms.values())
            if drive.address in addresses_of(domain)
        ]

    @contextlib.contextmanager
    def erasing(self, drive):
        self._erasing.add(drive)
        try:
            if why := drive.tenant and self.wants(drive):
                self.live_erases.append(f"{drive} with {drive.tenant}: {why}")
            at_first = self.domains_on(drive)
            yield
            for other in self._all if drive.is_replacement else ():
                # The slot's claim is now on the replacement.
                if (other.host, other.home) == (drive.host, drive.address):
                    other.home = None
        finally:
            self._erasing.discard(drive)
            for domain in {*at_first, *self.domains_on(drive)}:
                if domain.isActive() or not drive.is_replacement:
                    self.live_erases.append(f"{drive} under {domain.UUIDString()}")

    def take_copy(self, drive, data):
        """A copy destroys what was on its destination, as an erase does."""
        if drive.tenant or drive in self._erasing or self.domains_on(drive):
            self.live_erases.append(f"{drive} with {drive.tenant}: copied over")
        drive.writes += 1
        drive.path.write_bytes(data)

    def _hand_over(self, host, domain):
        server = domain.UUIDString()
        for address in addresses_of(domain):
            drive = self.drives.get((host, address))
            if drive is None:
                continue
            if drive in self._erasing:
                self.live_erases.append(f"{drive} under {server}")
            if drive.tenant != server:
                self.handovers += 1
                if drive.tenant:
                    self.dirty_handovers.append(f"{drive}: {drive.tenant} to {server}")
            drive.write(server)
            drive.home, drive.is_replacement = address, False


class AsStorage(fixtures.Fixture):
    """Nova's simulated devices have no PCI class. Give them that of a RAID card."""

    def _setUp(self):
        def device(view, address, real=libvirt_view.LibvirtView.device):
            return dataclasses.replace(real(view, address), pci_class="010400")

        self.useFixture(
            fixtures.MockPatchObject(libvirt_view.LibvirtView, "device", device)
        )
        # It would look for them in the real sysfs.
        self.useFixture(
            fixtures.MockPatchObject(Shield, "_is_drive", return_value=False)
        )
        self.useFixture(fixtures.MockPatchObject(disks, "require_unused"))


class FileReader(base.Reader):
    """Reads the drives of one host, as the built-in readers do real ones."""

    def __init__(self, judge, host):
        self._judge, self._host = judge, host

    def supports(self, device):
        return True

    def identify(self, device):
        drive = self._judge.drives.get((self._host, device.address))
        hidden = drive is None or drive.vfio or drive.mute or self._in_a_guest(drive)
        return None if hidden else drive.serial

    def inspect(self, device):
        return base.Inspection(serial=self._opened(device).serial)

    def find_data(self, job):
        return "data" if self._opened(job.device).tenant else None

    def _in_a_guest(self, drive):
        return any(domain.isActive() for domain in self._judge.domains_on(drive))

    def _opened(self, device):
        drive = self._judge.drives.get((self._host, device.address))
        if drive is None or drive.mute:
            raise base.CleanFailed("it does not answer")
        if self._in_a_guest(drive):
            raise base.DeviceBusy("a guest has it open")
        return drive


class CountingReader(FileReader):
    """Reads drives that count their writes, as NVMe drives do."""

    def write_counters(self, device):
        drive = self._opened(device)
        return base.WriteCounters(drive.writes + drive.erasures, 0)
