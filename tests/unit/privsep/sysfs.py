"""A sysfs made of files, on which the daemon's code is called directly."""

import json
import pathlib

import fixtures
from oslo_config import cfg
import testtools

from nova_pcicare import privsep
from nova_pcicare.cleaners import writer_lock
from nova_pcicare.hardware import disk_users, host_udev
from nova_pcicare.privsep import entrypoints, pci, udev_rule

DRIVE, CARD, VIRTUAL = "0000:81:00.0", "0000:0a:00.0", "0000:0a:10.2"
FUNCTIONS = {
    DRIVE: ("144d", "a80a", "010802"),
    CARD: ("8086", "1572", "020000"),
    VIRTUAL: ("8086", "154c", "020000"),
}


class SysfsTestCase(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.root = pathlib.Path(self.useFixture(fixtures.TempDir()).path)
        self.patch(pci, "DEVICES", self.root / "devices")
        self.patch(host_udev, "RULE", self.root / "rules.d/pcicare.rules")
        self.patch(entrypoints, "_drives", {})
        self.patch(udev_rule, "RELOAD_SECONDS", 0)
        self.patch(disk_users, "host_user", lambda address: None)
        self.patch(privsep.context, "client_mode", False)
        for address, (vendor, product, kind) in FUNCTIONS.items():
            path = pci.DEVICES / address
            path.mkdir(parents=True)
            for name, value in ("vendor", vendor), ("device", product), ("class", kind):
                (path / name).write_text(f"0x{value}\n")
            (path / "reset").touch()
            (path / "config").write_bytes(bytes(9) + bytes.fromhex(kind)[::-1])
        (pci.DEVICES / VIRTUAL / "physfn").symlink_to(pci.DEVICES / CARD)
        (pci.DEVICES / CARD / "virtfn0").symlink_to(pci.DEVICES / VIRTUAL)
        self.configure({"address": "*", "one_time_use": "true"})

    def configure(self, *specs, option="device_spec"):
        lines = "".join(f"{option} = {json.dumps(spec)}\n" for spec in specs)
        (self.root / "nova.conf").write_text(f"[pci]\n{lines}")
        conf = cfg.ConfigOpts()
        conf(["--config-file", str(self.root / "nova.conf")])
        self.useFixture(fixtures.MockPatchObject(entrypoints, "cfg")).mock.CONF = conf
        return conf

    def bind(self, address, driver, enabled=False):
        (self.root / "drivers" / driver).mkdir(parents=True, exist_ok=True)
        link = pci.DEVICES / address / "driver"
        link.unlink(missing_ok=True)
        link.symlink_to(self.root / "drivers" / driver)
        (pci.DEVICES / address / "enable").write_text(f"{enabled:d}\n")

    def lock(self, address):
        path = writer_lock.path_for(self.root, "a_host", address)
        writer_lock.has_writer(path)
        return path

    def assert_fails(self, kind, words, function, *arguments):
        self.assertIn(words, str(self.assertRaises(kind, function, *arguments)))
