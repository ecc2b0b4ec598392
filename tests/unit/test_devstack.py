"""The devstack plugin's phases, against stand-ins for devstack's functions."""

import os
import pathlib
import subprocess

import fixtures
from oslo_config import cfg
import testtools

CHECKOUT = pathlib.Path(__file__).parents[2]
NOVA_CONF = """[DEFAULT]
compute_driver = libvirt.LibvirtDriver
[filter_scheduler]
enabled_filters = ComputeFilter,ImagePropertiesFilter,SameHostFilter
[oslo_messaging_notifications]
driver = messagingv2
"""
CELL_CONF = "[database]\nconnection = sqlite://\n"


class DevstackTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.directory = pathlib.Path(self.useFixture(fixtures.TempDir()).path)
        (self.directory / "nova.conf").write_text(NOVA_CONF)
        for cell in (1, 2):
            (self.directory / f"nova_cell{cell}.conf").write_text(CELL_CONF)

    def phase(self, *words, **variables):
        return subprocess.run(
            ["bash", CHECKOUT / "testbed/devstack_stand_ins.sh", *words],
            env=os.environ | {"NOVA_CONF_DIR": str(self.directory)} | variables,
            check=True,
            capture_output=True,
            text=True,
        ).stdout

    def settings(self, name="nova.conf"):
        sections = {}
        cfg.ConfigParser(str(self.directory / name), sections).parse()
        return sections

    def test_every_file_is_configured_once_however_often_it_runs(self):
        for _ in range(2):
            self.phase("stack", "post-config", NOVA_NUM_CELLS="3")

        settings = self.settings()
        self.assertEqual(
            ["pcicare.LibvirtDriver"], settings["DEFAULT"]["compute_driver"]
        )
        self.assertEqual(
            ["ComputeFilter,CompatImagePropertiesFilter,SameHostFilter"],
            settings["filter_scheduler"]["enabled_filters"],
        )
        self.assertEqual(2, len(settings["filter_scheduler"]["available_filters"]))
        drivers = settings["oslo_messaging_notifications"]["driver"]
        self.assertEqual(["messagingv2", "pcicare"], sorted(drivers))
        for cell in ("nova_cell1.conf", "nova_cell2.conf"):
            drivers = self.settings(cell)["oslo_messaging_notifications"]["driver"]
            self.assertEqual(["pcicare"], drivers)
        self.assertFalse((self.directory / "nova_cell3.conf").exists())

    def test_with_every_part_off_nothing_changes(self):
        parts = ("DEVICES", "IMAGE_FILTER", "REQUEST_SPECS", "IRONIC", "SHARED_DISK")
        self.phase("stack", "post-config", **{f"PCICARE_{p}": "no" for p in parts})
        self.assertEqual(NOVA_CONF, (self.directory / "nova.conf").read_text())

    def test_the_libvirt_drivers_parts_switch_separately(self):
        for part, option, value in (
            ("DEVICES", "cleaners", ""),
            ("SHARED_DISK", "shared_disk_provider", "none"),
        ):
            self.phase("stack", "post-config", **{f"PCICARE_{part}": "False"})
            self.assertEqual([value], self.settings()["pcicare"][option])

    def test_ironic(self):
        one_queue = {"CELLSV2_SETUP": "singleconductor"}
        self.phase("stack", "post-config", VIRT_DRIVER="ironic", **one_queue)
        driver = self.settings()["DEFAULT"]["compute_driver"]
        self.assertEqual(["pcicare.IronicDriver"], driver)
        self.assertNotIn("pcicare", self.settings())

        self.phase("stack", "post-config", VIRT_DRIVER="ironic")
        self.assertEqual(["False"], self.settings()["pcicare"]["ironic_ask_scheduler"])

    def test_install_unstack_and_clean(self):
        self.assertIn(f"setup_develop {CHECKOUT}", self.phase("stack", "install"))
        self.assertEqual("", self.phase("stack", "install", WITHOUT_NOVA="1"))
        self.assertEqual("", self.phase("unstack"))
        self.assertEqual(
            "sudo rm -rf /data/nova-pcicare\npip_uninstall nova-pcicare\n",
            self.phase("clean", DATA_DIR="/data"),
        )
