"""Counts the calls to simulated libvirt that would reach a real daemon."""

import collections
import functools

import fixtures
from nova.tests.fixtures import libvirt as fakelibvirt

_REMOTE = {
    fakelibvirt.Connection: ("listAllDomains", "listDevices", "nodeDeviceLookupByName"),
    fakelibvirt.Domain: ("XMLDesc", "info", "isActive"),
    fakelibvirt.NodeDevice: ("XMLDesc",),
}


class Counter(fixtures.Fixture):
    def _setUp(self):
        self.calls = collections.Counter()
        for owner, names in _REMOTE.items():
            for name in names:
                counting = self._counting(getattr(owner, name))
                self.useFixture(fixtures.MockPatchObject(owner, name, counting))

    def _counting(self, method):
        @functools.wraps(method)
        def count(*arguments, **keywords):
            self.calls[method.__qualname__] += 1
            return method(*arguments, **keywords)

        return count
