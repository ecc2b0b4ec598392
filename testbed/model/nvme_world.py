"""The model's host, with the real cleaners and simulated drives in its slots."""

import io

from oslo_config import cfg

from nova_pcicare import conf as options
from nova_pcicare.cleaners import base, registry
from nova_pcicare.cli import main
from testbed.model import world


class NvmeWorld(world.World):
    """``bay`` is a ``SimulatedDrives``, and ``settings`` is part of a nova.conf."""

    def __init__(self, directory, bay, settings="", classes=("CUSTOM_NVME",)):
        self.file = directory / "nova.conf"
        self.file.write_text(
            f"[DEFAULT]\nhost = host1\n[pcicare]\nstate_dir = {directory}\n{settings}"
        )
        self.conf = cfg.ConfigOpts()
        options.register(self.conf)
        self.conf.register_opt(cfg.StrOpt("host"))
        self.conf(["--config-file", str(self.file)])
        self.bay, self._classes = bay, classes
        super().__init__(directory, slots=len(classes), hold_unknown_drives="never")

    def cleaners(self):
        return registry.Registry.from_conf(self.conf)

    def device(self, slot):
        uuid = slot.provider.uuid if slot.provider else ""
        named = self._classes[list(self.slots).index(slot.address)]
        return base.Device(slot.address, "144d", "a80a", "010802", uuid, named)

    def tenancy(self, slot, server="tenant"):
        """Have a server fill the drive and leave, and let the service work."""
        slot.drive.tenant = None  # The real cleaners do not tell the model.
        self.use_and_leave(slot, server)
        self.bay.drives[slot.address].fill(b"TENANT")
        self.run()

    def replace(self, slot, **settings):
        slot.plug(world.Drive(settings["serial"]))
        self.bay.add(slot.address, **settings)
        self.run()

    def certificate(self, slot):
        with self.reconciler.ledger.reading() as tables:
            return tables.certificates(tables.get(slot.address), 1)[0]

    def command(self, *words, stdin=None):
        """Run nova-pcicare, and return its exit status, output and errors."""
        out, err = io.StringIO(), io.StringIO()
        app = main.App(stdin=stdin or io.StringIO(), stdout=out, stderr=err)
        status = app.run([*words, "--config-file", str(self.file)])
        return status, out.getvalue(), err.getvalue()
