"""Puts simulated drives behind every ``NvmeCleaner``, in place of /sys and privsep.

    drives = self.useFixture(SimulatedDrives())
    drive = drives.add("0000:81:00.0", sanicap=0)
    drive.fill(b"secret")
    ...
    self.assertFalse(drive.holds(b"secret"))

The cleaner then supports exactly these addresses, whatever their PCI class, so it
also works when nova's functional harness loads it by its entry point.
"""

import fixtures
from oslo_config import cfg

from nova_pcicare import conf as options
from nova_pcicare.cleaners.nvme import cleaner
from nova_pcicare.privsep.nvme import operations
from testbed.simulator import simulated_nvme


def configuration(state_dir, **overrides):
    conf = cfg.ConfigOpts()
    # By name, because an OptGroup would share overrides between configurations.
    for group, opts in options.list_opts():
        conf.register_opts(opts, group=group.name)
    for name, value in {"state_dir": str(state_dir), **overrides}.items():
        conf.set_override(name, value, group="pcicare")
    return conf


class SimulatedDrives(fixtures.Fixture):
    def _setUp(self):
        self.drives = {}
        self._operations = {}
        for name in ("supports", "identify", "run_operation"):
            self.useFixture(
                fixtures.MockPatchObject(
                    cleaner.NvmeCleaner, name, getattr(self, f"_{name}")
                )
            )

    def add(self, address, **settings):
        """Put a new ``SimulatedDrive`` at that address, in place of any other."""
        settings.setdefault("serial", f"SIM-{address}")
        return self.plug(address, simulated_nvme.SimulatedDrive(**settings))

    def plug(self, address, drive):
        self.drives[address] = drive
        self._operations[address] = operations.Operations(drive)
        return drive

    def _supports(self, device):
        return device.address in self.drives

    def _identify(self, device):
        drive = self.drives[device.address]
        return drive.serial if drive.driver == "nvme" else None

    def _run_operation(self, address, lock, name, arguments):
        return self._operations[address].run(name, arguments, lock)
