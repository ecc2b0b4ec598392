"""Images and disk pools. These servers have no drive, so none is erased."""

from __future__ import annotations

import math

from tempest.lib import decorators

from nova_pcicare_tempest.tests import base


class SchedulingTest(base.TestCase):
    @decorators.idempotent_id("258412ba-247f-412e-b326-0efb5ebf03b9")
    def test_a_qemu_image_boots(self) -> None:
        image = self.upload_image(self.os_primary, hypervisor_type="QEMU")
        flavor = self.copy_flavor(drives=False)

        server = self.request_server(self.os_primary, imageRef=image, flavorRef=flavor)

        shown = self.settled(server)
        self.assertEqual("ACTIVE", shown["status"], shown.get("fault"))

    @decorators.idempotent_id("07ee6b69-060b-4591-ac2e-3c124e0bd53d")
    def test_a_pool_is_counted_once(self) -> None:
        pools = [p for p in self.placement.disk_pools() if self.placement.hosts_of(p)]
        if not pools:
            self.skipTest("No host of this cloud shares a disk pool.")
        for pool in pools:
            hosts = self.placement.hosts_of(pool)
            with_own_disk = [
                name
                for uuid, name in hosts.items()
                if "DISK_GB" in self.placement.inventories(uuid)
            ]
            self.assertEqual([], with_own_disk, "These hosts also report the disk.")

        server = self._boot_on_a_pool(pools)

        flavor = self.show(server)["flavor"]
        size = flavor["disk"] + flavor["ephemeral"] + math.ceil(flavor["swap"] / 1024)
        disks = [
            (provider in pools, resources["DISK_GB"])
            for provider, resources in self.placement.allocations(server).items()
            if "DISK_GB" in resources
        ]
        self.assertEqual([(True, size)] if size else [], disks)

    def _boot_on_a_pool(self, pools: list[str]) -> str:
        flavor = self.copy_flavor(drives=False)
        for pool in pools:
            for name in self.placement.hosts_of(pool).values():
                server = self.request_server(
                    self.os_admin, flavorRef=flavor, hypervisor_hostname=name
                )
                shown = self.settled(server)
                if shown["status"] == "ACTIVE":
                    return server
                self.assertIn(base.NO_HOST, shown["fault"]["message"])
        raise self.skipException("No host of a pool has room for this flavor.")
