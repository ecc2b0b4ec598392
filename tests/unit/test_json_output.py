"""Every command of every feature takes ``-f json``."""

from importlib import metadata
from unittest import mock

import testtools

GROUPS = ("nova_pcicare.cli", "openstack.pcicare.v1")


class JsonTest(testtools.TestCase):
    def test_every_command_takes_json(self):
        ours = metadata.distribution("nova-pcicare").entry_points
        commands = [each for each in ours if each.group in GROUPS]
        lacking = []
        for command in commands:
            parser = command.load()(mock.Mock(), None).get_parser(command.name)
            # Argparse has no public list of a parser's flags.
            flag = parser._option_string_actions.get("-f")
            if not (flag and "json" in flag.choices):
                lacking.append(command.name)
        self.assertGreater(len(commands), 30)
        self.assertEqual([], lacking)
