"""Nova 31 gives way to 32 under running servers. Each half runs on its own release."""

import json

from nova_pcicare.devices import traits
from testbed.embedded import handover, old_nova


class Before(handover.UpgradedCloud):
    def test_on_a_nova_without_one_time_use(self):
        self.assertFalse(old_nova.HAS_ONE_TIME_USE)
        drives = self.add_host(drives=4)
        self.wait_until(lambda: not any(map(self.reserved, drives)), "the inspections")
        servers = [self.boot() for _ in drives]
        on = [self.drives_of(server)[0] for server in servers]
        self.ask("hold", on[2], "--reason", "subpoena")
        self.delete(servers[2])
        self.delete(servers[3])
        self.wait_for(on[2], "held")
        self.assert_comes_back(on[3])
        self.assertIn(traits.CUSTOM_ONE_TIME_USE, self.traits(on[0]))
        self.settle()

        self.save(
            servers=servers,
            order=list(map(drives.index, on)),
            certificate=self.ask("certificate", on[3], "-f", "json"),
        )


class After(handover.UpgradedCloud):
    def test_on_a_nova_with_it(self):
        self.assertTrue(old_nova.HAS_ONE_TIME_USE)
        drives, before = self.restore()
        staying, moving, held, clean = (drives[index] for index in before["order"])
        stays, moves, deleted, _ = before["servers"]

        for drive, server in (staying, stays), (moving, moves), (held, deleted):
            self.assert_kept(drive, server)
        self.assertEqual("subpoena", self.record(held).hold.reason.rpartition(" ")[2])
        self.assertEqual((0, 0), (self.reserved(clean), clean.erasures))
        self.assertEqual(
            json.loads(before["certificate"]),
            json.loads(self.ask("certificate", clean, "-f", "json")),
        )
        for drive in drives:
            tags = self.traits(drive) & traits.OF_ONE_TIME_USE
            self.assertEqual({traits.ONE_TIME_USE}, tags)

        self.act(stays, "reboot", {"type": "HARD"}, expect="ACTIVE")
        self.assert_kept(staying, stays)
        self.add_host("host2")
        self.act(self.migrate(moves, "host2"), "confirmResize", expect="ACTIVE")
        self.delete(stays)
        self.ask("release", held)
        for drive in (staying, moving, held):
            self.assert_comes_back(drive)
