"""The devstack plugin's phases, against stand-ins for devstack's functions."""

import json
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
PARTS = ("DEVICES", "IMAGE_FILTER", "REQUEST_SPECS", "IRONIC", "SHARED_DISK")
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
        for file in (self.directory / name, *self.directory.glob("nova.conf.d/*.conf")):
            cfg.ConfigParser(str(file), sections).parse()
        return sections

    def test_every_file_is_configured_once_however_often_it_runs(self):
        for _ in range(2):
            self.phase("stack", "post-config", NOVA_NUM_CELLS="3")

        settings = self.settings()
        self.assertEqual(
            ["pcicare.LibvirtDriver"], settings["DEFAULT"]["compute_driver"]
        )
        self.assertEqual(
            [
                "ComputeFilter,CompatImagePropertiesFilter,SameHostFilter,"
                "PciPassthroughFilter"
            ],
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
        self.phase("stack", "post-config", **{f"PCICARE_{p}": "no" for p in PARTS})
        self.assertEqual(NOVA_CONF, (self.directory / "nova.conf").read_text())
        self.assertEqual([], list(self.directory.glob("nova.conf.d/*")))

    def test_any_part_alone_gets_the_controller_hooks(self):
        for part in PARTS:
            switches = {f"PCICARE_{each}": str(each == part) for each in PARTS}
            self.phase("stack", "post-config", **switches)
            drivers = self.settings()["oslo_messaging_notifications"]["driver"]
            self.assertIn("pcicare", drivers, part)

    def test_the_switches_set_features_for_every_service(self):
        self.phase("stack", "post-config", PCICARE_DEVICES="0", PCICARE_IRONIC="False")
        for name in ("nova.conf", "nova_cell1.conf"):
            features = self.settings(name)["pcicare"]["features"]
            self.assertEqual(["images,request_specs,pools"], features)
        self.assertNotIn("pci", self.settings())

    def test_the_example_gives_nova_valid_json(self):
        example = CHECKOUT / "devstack/local.conf.example"
        self.phase("stack", "post-config", LOCAL_CONF=str(example))
        pci = self.settings()["pci"]
        self.assertEqual("true", json.loads(*pci["device_spec"])["one_time_use"])
        self.assertEqual("nvme", json.loads(*pci["alias"])["name"])

    def test_a_later_driver_does_not_replace_ours(self):
        local = self.directory / "local.conf"
        local.write_text(
            "[[post-config|$NOVA_CONF]]\n[oslo_messaging_notifications]\ndriver = log\n"
        )
        self.phase("stack", "post-config", LOCAL_CONF=str(local))
        drivers = self.settings()["oslo_messaging_notifications"]["driver"]
        self.assertEqual(["log", "pcicare"], drivers)

    def test_ironic(self):
        one_queue = {"CELLSV2_SETUP": "singleconductor"}
        self.phase("stack", "post-config", VIRT_DRIVER="ironic", **one_queue)
        driver = self.settings()["DEFAULT"]["compute_driver"]
        self.assertEqual(["pcicare.IronicDriver"], driver)
        self.assertNotIn("ironic_ask_scheduler", self.settings()["pcicare"])

        self.phase("stack", "post-config", VIRT_DRIVER="ironic")
        self.assertEqual(["False"], self.settings()["pcicare"]["ironic_ask_scheduler"])

    def test_install_puts_the_commands_on_the_path(self):
        said = self.phase("stack", "install", DATA_DIR="/data")
        self.assertIn(f"setup_develop {CHECKOUT}", said)
        programs = "/data/venv/bin/nova-pcicare /data/venv/bin/nova-pcicare-status"
        self.assertIn(f"ln -sf {programs} /usr/local/bin", said)
        self.assertNotIn("ln -sf", self.phase("stack", "install", GLOBAL_VENV="False"))
        self.assertEqual("", self.phase("stack", "install", WITHOUT_NOVA="1"))

    def test_unstack_keeps_the_ledger_and_clean_removes_it(self):
        self.phase("stack", "post-config")
        self.assertEqual("", self.phase("unstack"))
        self.assertEqual([], list(self.directory.glob("nova.conf.d/*")))
        self.assertEqual(
            "sudo rm -rf /data/nova-pcicare\n"
            "sudo rm -f /usr/local/bin/nova-pcicare "
            "/usr/local/bin/nova-pcicare-status\n"
            "pip_uninstall nova-pcicare\n",
            self.phase("clean", DATA_DIR="/data"),
        )
