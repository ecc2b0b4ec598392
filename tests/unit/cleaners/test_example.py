"""The manual's example of a cleaner, installed and loaded as any package would be."""

import configparser
import pathlib
import re
import sys

import fixtures
import stevedore
import testtools

from nova_pcicare.cleaners import base
from nova_pcicare.cleaners.registry import ENTRY_POINT_GROUP, Registry
from testbed.simulator import simulated_drives

PAGE = pathlib.Path(__file__).parents[3] / "docs/contribute/writing-a-cleaner.md"


class ExampleTest(testtools.TestCase):
    def install(self, directory):
        blocks = re.findall(r"```\w+\n(.*?)```", PAGE.read_text(), re.DOTALL)
        (directory / "acme_cleaner.py").write_text(blocks[0])
        setup = configparser.ConfigParser()
        setup.read_string(blocks[1])
        lines = setup["options.entry_points"][ENTRY_POINT_GROUP]
        info = directory / "acme-1.dist-info"
        info.mkdir()
        (info / "METADATA").write_text("Name: acme\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[{ENTRY_POINT_GROUP}]{lines}\n")
        (directory / "acme-wipe").write_text('#!/bin/sh\necho "$1" > "$0.ran"\n')
        (directory / "acme-wipe").chmod(0o755)
        self.patch(sys, "path", [str(directory), *sys.path])
        self.patch(stevedore.ExtensionManager, "ENTRY_POINT_CACHE", {})
        self.useFixture(fixtures.EnvironmentVariable("PATH", str(directory)))

    def test_it_loads_beside_ours_and_cleans(self):
        directory = pathlib.Path(self.useFixture(fixtures.TempDir()).path)
        self.install(directory)
        names = ["acme", "nvme", "reset"]
        cleaners = Registry.from_conf(
            simulated_drives.configuration(directory, cleaners=names)
        )
        devices = [
            base.Device("0000:01:00.0", vendor_id="1d0f"),
            base.Device("0000:02:00.0", pci_class="010802"),
            base.Device("0000:03:00.0", pci_class="030200"),
            base.Device("0000:04:00.0", pci_class="010601"),
        ]
        self.assertEqual([*names, None], list(map(cleaners.name_for, devices)))
        report = cleaners.by_name["acme"].clean(
            base.Job(devices[0], directory / "lock")
        )
        self.assertEqual("acme-wipe", report.method)
        self.assertEqual("0000:01:00.0\n", (directory / "acme-wipe.ran").read_text())
