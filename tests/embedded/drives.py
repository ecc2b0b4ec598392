"""File-backed drives, and a judge of them that never looks at the ledger."""

import contextlib
import pathlib

import fixtures
from nova.tests.fixtures import libvirt as fakelibvirt

from nova_pcicare.cleaners import command

SIZE = 4096
ERASE = pathlib.Path(__file__).with_name("erase")


class Drive:
    def __init__(self, directory, host, address):
        self.host = host
        self.address = address
        self.path = directory / host / address
        self.path.parent.mkdir(exist_ok=True)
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

    def write(self, server_uuid):
        self.path.write_bytes(server_uuid.encode().ljust(SIZE, b"#"))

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
        return self.path.with_name(f"{self.address}.{name}")


def addresses_of(domain):
    return [
        "{:04x}:{:02x}:{:02x}.{:x}".format(
            *(int(found[part], 16) for part in ("domain", "bus", "slot", "function"))
        )
        for found in domain._def["devices"].get("hostdevs", ())
        if found["type"] == "pci"
    ]


class Judge(fixtures.Fixture):
    """Has every guest write to its drives, and notes each broken promise."""

    def _setUp(self):
        self.directory = pathlib.Path(self.useFixture(fixtures.TempDir()).path)
        self.drives = {}
        self.connections = {}
        self.dirty_handovers = []
        self.live_erases = []
        self.handovers = 0
        self._erasing = set()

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
            host = pathlib.Path(cleaner._command[1]).name
            with self.erasing(self.drives[host, job.device.address]):
                return clean(cleaner, job)

        for owner, name, replacement in (
            (fakelibvirt.Connection, "_mark_running", guest_starts),
            (fakelibvirt.Domain, "undefine", undefine),
            (command.CommandCleaner, "clean", clean),
        ):
            self.useFixture(fixtures.MockPatchObject(owner, name, replacement))

    def add(self, host, address):
        drive = self.drives[host, address] = Drive(self.directory, host, address)
        return drive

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
            at_first = self.domains_on(drive)
            yield
        finally:
            self._erasing.discard(drive)
            for domain in {*at_first, *self.domains_on(drive)}:
                self.live_erases.append(f"{drive} under {domain.UUIDString()}")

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
