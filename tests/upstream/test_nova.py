"""Nova's own libvirt functional tests, from its wheel, on our driver.

PCICARE_NOVA_TESTS=all runs more than those of PCI and pools, and
PCICARE_NOVA_DRIVER=stock shows what they do without us.
"""

import importlib
import os
import pathlib
import pkgutil
import sys

import fixtures
import nova.conf
from nova.tests.functional import libvirt as nova_tests
from nova.virt import driver
import testtools

from nova_pcicare import conf
from nova_pcicare.devices import traits
from testbed.embedded import shortcuts

CONF = nova.conf.CONF
conf.register(CONF)

OURS = ("test_pci", "test_shared_resource_provider")
#: Tests that assert what we change on purpose. docs/contribute/testing.md says why.
CHANGED = ("RCAndTraitBasedPCIAliasTests.test_one_time_use_workflow",)


def load_tests(loader, tests, pattern):
    everything = os.environ.get("PCICARE_NOVA_TESTS") == "all"
    for module in pkgutil.iter_modules(nova_tests.__path__):
        if module.name.startswith("test_" if everything else OURS):
            loaded = importlib.import_module(f"{nova_tests.__name__}.{module.name}")
            for test in testtools.iterate_tests(loader.loadTestsFromModule(loaded)):
                if not test.id().endswith(CHANGED) or _on_stock():
                    tests.addTest(_adapted(test))
    shortcuts.take()
    return tests


def _on_stock():
    return os.environ.get("PCICARE_NOVA_DRIVER") == "stock"


def _adapted(test):
    set_up, load = test.setUp, driver.load_compute_driver
    of_pools = "test_shared_resource_provider" in test.id()

    def load_ours(virtapi, name=None):
        if (name or CONF.compute_driver) == "libvirt.LibvirtDriver" and not _on_stock():
            name = "pcicare.LibvirtDriver"
        return load(virtapi, name)

    def set_up_with_us():
        test.flags(
            group="pcicare",
            state_dir=test.useFixture(fixtures.TempDir()).path,
            cleaner_command="true",
            clean_new_devices=False,
        )
        # A host joins no pool while its storage is missing.
        test.flags(instances_path=test.useFixture(fixtures.TempDir()).path)
        paste = pathlib.Path(sys.prefix, "etc/nova/api-paste.ini")
        # Nova 34's harness would not wait for that RPC server to stop.
        test.flags(group="pcicare", remote_commands=False)
        test.flags(group="wsgi", api_paste_config=str(paste))
        test.useFixture(
            fixtures.MockPatchObject(driver, "load_compute_driver", load_ours)
        )
        set_up()
        if of_pools:
            # Their mock of it takes no self, and our hook calls it as a method.
            spawn = "nova.virt.libvirt.driver.LibvirtDriver.spawn"
            test.stub_out(spawn, lambda *_, **__: None)
        if traits_of := getattr(test, "_get_provider_traits", None):
            # They expect exactly nova's traits, and we mark each device that we manage.
            test._get_provider_traits = lambda uuid: [
                name
                for name in traits_of(uuid)
                if name not in (traits.MANAGED, traits.PAUSABLE)
            ]

    test.setUp = set_up_with_us
    if of_pools and not _on_stock():
        # Nova expects these to fail, for LP 1784020. With us they must pass.
        name = test._testMethodName
        getattr(type(test), name).__unittest_expecting_failure__ = False
        vars(test).pop(name)  # Where testtools keeps its own wrapper of such a test.
    return test
