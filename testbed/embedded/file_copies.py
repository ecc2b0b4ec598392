"""Has migrations copy drives that are files, with no NVMe and no network."""

import contextlib
import json

import fixtures

from nova_pcicare import errors
from nova_pcicare.boundary import peers
from nova_pcicare.cleaners import registry
from nova_pcicare.cleaners.nvme.shapes import Shape
from nova_pcicare.hardware import writer_lock


class FileCopies(fixtures.Fixture):
    """All that is above ``cleaners.nvme.copying.End`` is the real thing."""

    def __init__(self, cloud):
        self.cloud, self.failing = cloud, False

    def _setUp(self):
        for owner, name, replacement in (
            (registry.Registry, "copies", lambda cleaners, device: True),
            (registry.Registry, "copying", self._copying),
            (peers, "ask", self._ask),
        ):
            self.useFixture(fixtures.MockPatchObject(owner, name, replacement))

    def _ask(self, host, operation, **arguments):
        if not getattr(self.cloud.computes[host].driver, "pcicare_devices", None):
            raise errors.Unsupported("It runs stock nova.")
        run = self.cloud.service(host).operations()[operation]
        return run(**json.loads(json.dumps(arguments)))

    @contextlib.contextmanager
    def _copying(self, job, borrow):
        host = job.lock_path.name.rpartition("_")[0]
        if (drive := self.cloud.judge.drives.get((host, job.device.address))) is None:
            raise errors.CleanFailed("It is not on the bus.")
        with writer_lock.writing(job.lock_path):
            yield _End(self, drive)


class _End:
    def __init__(self, copies, drive):
        self._copies, self._drive, self._moves_blocks = copies, drive, False

    def shape(self):
        return Shape()

    def expose(self):
        return Shape()

    def impose(self, shape):
        self._moves_blocks = True

    def send(self, host, ports):
        return ports[0], str(self._drive.path)

    def admit(self, certificate):
        pass

    def receive(self, host, port, certificate):
        if self._moves_blocks:
            with open(certificate, "rb") as source:
                self._copies.cloud.judge.take_copy(self._drive, source.read())
        return ""

    def progress(self):
        if self._moves_blocks and self._copies.failing:
            raise errors.CleanFailed("injected")
        return 0, True
