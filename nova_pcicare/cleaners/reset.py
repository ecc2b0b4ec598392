"""The ``reset`` cleaner: a PCI function reset, for GPUs and network cards."""

from nova_pcicare import privsep
from nova_pcicare.cleaners import base
from nova_pcicare.cleaners.nvme import drive
from nova_pcicare.privsep import entrypoints, pci

# The kernel itself waits up to a minute for the function, for each way to reset.
_LIMIT_SECONDS = 300


class ResetCleaner(base.Cleaner):
    def supports(self, device: base.Device) -> bool:
        # A reset would offer a drive to the next tenant with its data intact.
        return not device.pci_class.startswith(pci.STORAGE_CLASS)

    def clean(self, job: base.Job) -> base.Report:
        def reset() -> str:
            with privsep.explained():
                return entrypoints.reset(
                    job.device.address, str(job.lock_path.absolute())
                )

        offered = drive.patiently(reset, job.stopping, _LIMIT_SECONDS)
        return base.Report(
            method="pci-reset",
            level="reset",
            output="The function was reset and answers again. Nothing was erased."
            + (f" The kernel's reset methods for it: {offered}." if offered else ""),
        )
