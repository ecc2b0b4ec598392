"""Pip replaces a library of nova's only if we ask for a version that it is not."""

import configparser
import pathlib

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
import testtools

CHECKOUT = pathlib.Path(__file__).parents[2]
PLATFORMS = ["rhel9", *(f"nova-{release}" for release in range(27, 35))]


def our_requirements():
    setup = configparser.ConfigParser()
    setup.read(CHECKOUT / "setup.cfg")
    lines = setup["options"]["install_requires"].strip().splitlines()
    return [Requirement(line) for line in lines]


def pins(platform):
    lines = (CHECKOUT / f"constraints/{platform}.txt").read_text().splitlines()
    pairs = (line.split("==") for line in lines if not line.startswith("#"))
    return {canonicalize_name(name): version for name, version in pairs}


class RequirementsTest(testtools.TestCase):
    def test_each_release_has_a_version_that_we_accept_of_all_that_we_need(self):
        unmet = []
        for platform in PLATFORMS:
            versions = pins(platform)
            for wanted in our_requirements():
                version = versions.get(canonicalize_name(wanted.name))
                # An extra has requirements of its own, which the pins may not meet.
                if not version or wanted.extras or version not in wanted.specifier:
                    unmet.append(f"{wanted}: {platform} has {version}")
        self.assertEqual([], unmet)

    def test_nova_is_not_required(self):
        names = {canonicalize_name(wanted.name) for wanted in our_requirements()}
        self.assertIn("oslo-privsep", names)
        self.assertNotIn("nova", names)
