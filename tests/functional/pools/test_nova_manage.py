"""nova-manage placement heal_allocations and audit, in a cloud with a pool."""

import uuid

from nova.cmd import manage

from testbed.embedded import pools

# Exit statuses
HEALED = CLEAN = 0
FAILED = ORPHANS = 3
NOTHING_TO_HEAL = DELETED = 4


class ManagedCloud(pools.PoolCloud):
    def setUp(self):
        super().setUp()
        self.add_hosts("host1", "host2", "local")
        self.pool_of("host1", "host2")
        self.commands = manage.PlacementCommands()

    def lose_allocations(self, *servers):
        for server in servers:
            self.placement.delete(f"/allocations/{server['id']}")


class WithHooks(ManagedCloud):
    def add_orphan(self, **held):
        allocations = {self.uuids[name]: {"resources": held[name]} for name in held}
        body = {"project_id": "p", "user_id": "u", "consumer_generation": None}
        self.post_to_placement(
            "/allocations", {str(uuid.uuid4()): body | {"allocations": allocations}}
        )

    def test_every_form_of_heal_allocations(self):
        pooled, local = self.launch(10, "host1"), self.launch(5, "local")
        heal = self.commands.heal_allocations
        self.assertEqual(NOTHING_TO_HEAL, heal())

        self.lose_allocations(pooled, local)
        self.assertEqual(NOTHING_TO_HEAL, heal(dry_run=True))
        self.assert_usage()
        for form in {}, {"cell_uuid": self.cell_mappings["cell1"].uuid}:
            self.lose_allocations(pooled, local)
            self.assertEqual(HEALED, heal(**form))
            self.assert_usage(pool=10, local=5)
        self.set_disks(pooled, pool=3)
        self.assertEqual(HEALED, heal(instance_uuid=pooled["id"], force=True))
        self.assert_usage(pool=10, local=5)

    def test_audit_leaves_a_healthy_cloud_alone(self):
        self.flags(reclaim_instance_interval=3600)
        self.launch(1, "host1")
        self.migrate(self.launch(2, "host1"), "host2")
        self.migrate(self.launch(8, "host1"), "local")
        self.api.delete_server((soft_deleted := self.launch(16, "host2"))["id"])
        self.rested(soft_deleted, "SOFT_DELETED")
        self.unshare("pool", "host2")

        for provider in None, *self.uuids.values():
            for delete in False, True:
                status = self.commands.audit(provider_uuid=provider, delete=delete)
                self.assertEqual(CLEAN, status)
        self.assert_usage(pool=29, local=8)

    def test_audit_finds_and_deletes_orphans_and_no_more(self):
        self.launch(10, "host1")
        local = self.launch(5, "local")
        for provider in None, self.uuids["host1"]:
            self.add_orphan(host1={"VCPU": 1}, pool={"DISK_GB": 20})
            self.assertEqual(ORPHANS, self.commands.audit(provider_uuid=provider))
            self.assert_usage(pool=30, local=5)
            status = self.commands.audit(provider_uuid=provider, delete=True)
            self.assertEqual((DELETED, 1), (status, len(self.consumers("host1"))))
            self.assert_usage(pool=10, local=5)

        self.add_orphan(pool={"DISK_GB": 20})
        self.set_disks(local, local=5, pool=5)
        status = self.commands.audit(provider_uuid=self.uuids["pool"], delete=True)
        self.assertEqual(DELETED, status)
        self.assert_usage(pool=10, local=5)

    def test_audit_keeps_the_disk_of_a_server_evacuated_from_a_dead_host(self):
        server = self.launch(10, "host1")
        self.take_down("host1")
        self.evacuate(server, "host2")
        self.assertEqual(DELETED, self.commands.audit(delete=True))
        self.assertEqual({}, self.consumers("host1"))
        self.assert_usage(pool=10)


class WithoutHooks(ManagedCloud):
    HOOKS = False

    def test_both_are_wrong_and_the_host_puts_that_right(self):
        self.disable("local")
        server = self.launch(10)
        self.assertEqual(DELETED, self.commands.audit(delete=True))
        self.assert_usage()
        self.lose_allocations(server)
        self.assertEqual(FAILED, self.commands.heal_allocations())
        self.periodic(self.host_of(server))
        self.assert_usage(pool=10)
