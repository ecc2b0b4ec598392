"""Which writes are sent again, how often, and in what order of providers."""

import functools
import types

import fixtures
import tenacity
import testtools

from nova_pcicare.boundary.contract import Call
from nova_pcicare.boundary.placement import CONFLICT_SECONDS
from nova_pcicare.pools.hooks import report_client

WRITTEN = 204, ""
OVERLAPPED = 409, "Another thread concurrently updated the resource provider data."
DEADLOCK = 500, "(1213, 'Deadlock found when trying to get lock')"


def send(request, *args):
    return report_client.send(Call(None, request, ("url", "data"), args, {}))


class Sending(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.now = 0
        self.useFixture(fixtures.MockPatch("time.sleep", self.sleep))
        self.useFixture(fixtures.MockPatch("time.monotonic", lambda: self.now))
        # The tenacity of nova 27 and RHEL 9 keeps the clock under a name of its own.
        self.patch(tenacity._utils, "now", lambda: self.now)
        self.sent = []

    def sleep(self, seconds):
        self.now += seconds

    def placement(self, *answers):
        """The last answer repeats."""

        def request(url, data=None, version=None):
            self.sent.append(data)
            status, text = answers[min(len(self.sent), len(answers)) - 1]
            return types.SimpleNamespace(status_code=status, text=text)

        self.sent.clear()
        return request

    def test_a_write_that_lost_a_race_is_sent_again(self):
        for url in "/allocations", "/allocations/a", "/reshaper":
            placement = self.placement(OVERLAPPED, DEADLOCK, WRITTEN)
            self.assertEqual(204, send(placement, url, {}).status_code)

    def test_any_other_failure_is_novas_to_handle(self):
        for url, answer in (
            ("/allocations", (409, "consumer generation conflict - expected 1")),
            ("/allocations", (409, "The requested amount would exceed the capacity")),
            ("/allocations", (500, "Can't connect to MySQL server")),
            ("/resource_providers/a/inventories", OVERLAPPED),
        ):
            send(self.placement(answer), url, {})
            self.assertEqual(1, len(self.sent))

    def test_two_layers_of_hooks_give_up_as_soon_as_one(self):
        inner = functools.partial(send, self.placement(OVERLAPPED))
        self.assertEqual(409, send(inner, "/allocations", {}).status_code)
        self.assertTrue(0 <= self.now - CONFLICT_SECONDS <= 2, self.now)

    def test_the_pool_is_never_the_first_provider(self):
        held = {
            "pool": {"resources": {"DISK_GB": 1}},
            "host": {"resources": {"VCPU": 1}},
        }
        body = {"server": {"allocations": held, "consumer_generation": None}}
        send(self.placement(WRITTEN), "/allocations", body)
        self.assertEqual([body], self.sent)
        self.assertEqual(["host", "pool"], list(self.sent[0]["server"]["allocations"]))
