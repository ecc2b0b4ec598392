"""The scheduler selects the same hosts on a pool as it does with local disks."""

import collections
import os
import random
from unittest import mock
import uuid

from nova import context, exception, objects
import oslo_messaging as messaging

from nova_pcicare.boundary import patching
from nova_pcicare.services import controller
from testbed.embedded import cloud, pools

#: What the storage of each host is; a pool has these traits in its hosts' place.
STORAGE = {
    "fast": {"hosts": ["host1", "host2", "host3"], "traits": ["STORAGE_DISK_SSD"]},
    "slow": {"hosts": ["host4"], "traits": ["STORAGE_DISK_HDD", "CUSTOM_CHEAP"]},
}
HOST_TRAITS = {
    "host1": ["CUSTOM_GOLD"],
    "host2": ["CUSTOM_LICENSED", "CUSTOM_GOLD"],
    "host4": ["CUSTOM_GOLD"],
    "local1": ["STORAGE_DISK_SSD", "CUSTOM_GOLD"],
    "local2": ["CUSTOM_LICENSED"],
}
HOSTS = ["host1", "host2", "host3", "host4", "local1", "local2"]
TRAITS = ["STORAGE_DISK_SSD", "CUSTOM_CHEAP", "CUSTOM_GOLD", "CUSTOM_LICENSED"]
AGGREGATES = {
    "east": (["host1", "host2", "local1"], {"availability_zone": "east"}),
    "west": (["host3", "host4", "local2"], {"availability_zone": "west"}),
    "licensed": (["host2", "local2"], {"trait:CUSTOM_LICENSED": "required"}),
    "tenant": (["host1", "host4", "local2"], {"filter_tenant_id": "owner"}),
}
DEVICE = "CUSTOM_DEVICE"


def generate(chance):
    """What a request may say, each thing with some chance."""

    def sometimes(share, *choices):
        return chance.choice(choices) if chance.random() < share else None

    disk = chance.choice(
        [1, 50, pools.HOST_GB, 1, 50, pools.HOST_GB, pools.HOST_GB + 1]
    )
    specs, group = {}, ""
    shape = sometimes(0.3, "disk apart", "disk with cpu", "disk alone")
    if shape in ("disk apart", "disk with cpu"):
        specs["resources1:DISK_GB"], group = str(disk), "1"
    if shape in ("disk with cpu", "disk alone"):
        specs["resources1:VCPU"] = "1"
    if shape == "disk alone":
        specs["resources1:MEMORY_MB"] = "128"
    for _ in range(2):
        if trait := sometimes(0.4, *TRAITS):
            key = f"trait{chance.choice(['', group])}:{trait}"
            specs[key] = chance.choice(["required", "required", "forbidden"])
    devices = sometimes(0.3, 1, 2) or 0
    specs |= {f"resources_device{n}:{DEVICE}": "1" for n in range(devices)}
    if devices + bool(shape) > 1 or chance.random() < 0.1:
        specs["group_policy"] = chance.choice(["none", "isolate"])
    return {
        "disk": disk,
        "specs": specs,
        "from_volume": bool(sometimes(0.15, True)),
        "zone": sometimes(0.35, "east", "west"),
        "project": sometimes(0.25, "owner") or "other",
        "named": sometimes(0.2, *HOSTS),
        "forced": sometimes(0.05, *HOSTS),
    }


class Scheduling(pools.PoolCloud):
    def setUp(self):
        super().setUp()
        self.storage_gb = pools.HOST_GB
        self.flags(
            group="scheduler",
            enable_isolated_aggregate_filtering=True,
            limit_tenants_to_placement_aggregate=True,
        )
        self.aggregates = {}

    def add_aggregate(self, name):
        hosts, metadata = AGGREGATES[name]
        made = self.api.post_aggregate({"aggregate": {"name": name}})
        for host in set(hosts) & set(self.uuids):
            self.api.add_host_to_aggregate(made["id"], host)
        action = {"set_metadata": {"metadata": metadata}}
        self.api.api_post(f"/os-aggregates/{made['id']}/action", action)
        self.uuids[name] = made["uuid"]

    def add_devices(self, host):
        self.placement.put(f"/resource_classes/{DEVICE}", {}, version="1.28")
        for name in f"{host}-a", f"{host}-b":
            self.uuids[name] = str(uuid.uuid4())
            child = {"name": name, "parent_provider_uuid": self.uuids[host]}
            self.post_to_placement(
                "/resource_providers", child | {"uuid": self.uuids[name]}
            )
            self._edit(name, "inventories", lambda _: {DEVICE: {"total": 1}})

    def selected(self, request):
        """By host, the sum of what each of its candidates would claim."""
        flavor = objects.Flavor(
            vcpus=1,
            memory_mb=128,
            root_gb=request["disk"],
            ephemeral_gb=0,
            swap=0,
            extra_specs=request["specs"],
        )
        named = request["named"] and objects.Destination(host=request["named"])
        spec = objects.RequestSpec(
            flavor=flavor,
            image=objects.ImageMeta(properties=objects.ImageMetaProps()),
            is_bfv=request["from_volume"],
            project_id=request["project"],
            availability_zone=request["zone"],
            requested_destination=named,
            force_hosts=request["forced"] and [request["forced"]],
            instance_uuid=str(uuid.uuid4()),
            pci_requests=None,
        )
        scheduler, found = self.scheduler.manager, {}

        def note(context, spec, servers, candidates, *args):
            for host in set(HOSTS) & set(self.uuids):
                if offered := candidates.get(self.uuids[host]):
                    found[host] = sorted(self.claimed(host, c) for c in offered)
            raise exception.NoValidHost(reason="That is all")

        with mock.patch.object(scheduler, "_select_destinations", note):
            self.assertRaises(
                messaging.ExpectedException,
                scheduler.select_destinations,
                context.get_admin_context(),
                spec_obj=spec,
            )
        return found

    def claimed(self, host, candidate):
        """With the host's pool, if it has joined one, in the host's own name."""
        names = {provider: name for name, provider in self.uuids.items()}
        amounts = collections.Counter()
        for provider, part in candidate["allocations"].items():
            name = names[provider]
            if host in STORAGE.get(name, {}).get("hosts", ()):
                name = host
            amounts.update({(name, rc): n for rc, n in part["resources"].items()})
        return sorted(amounts.items())

    def test_generated_requests(self):
        self.flags(initial_disk_allocation_ratio=1)
        self.add_hosts(*HOSTS)
        for name in AGGREGATES:
            self.add_aggregate(name)
        for host, traits in HOST_TRAITS.items():
            self.add_traits(host, *traits)
        for storage in STORAGE.values():
            for host in storage["hosts"]:
                self.add_traits(host, *storage["traits"])
        for host in "host1", "host2", "host4", "local1":
            self.add_devices(host)
        chance = random.Random(int(os.environ.get("POOL_REQUESTS_SEED", "1")))
        count = int(os.environ.get("POOL_REQUESTS", "100"))
        requests = [generate(chance) for _ in range(count)]
        patching.restore_classes()
        with_local_disks = list(map(self.selected, requests))

        self.move_to_pools()
        without_hooks = list(map(self.selected, requests[:30]))
        self.assertNotEqual(with_local_disks[:30], without_hooks)
        controller.install()
        for request, expected in zip(requests, with_local_disks):
            self.assertEqual(expected, self.selected(request), request)
        pooled = [found for found in with_local_disks if set(found) - set(HOSTS[4:])]
        self.assertGreater(len(pooled), count // 4)

    def move_to_pools(self):
        for name, storage in STORAGE.items():
            self.add_pool(name, pools.HOST_GB, *storage["hosts"])
            self.add_traits(name, *storage["traits"])
            for host in storage["hosts"]:
                self.settings[host] = name
                self._edit(
                    host, "traits", lambda old, s=storage: [*set(old) - {*s["traits"]}]
                )
        # Through these, hosts also share a pool that they have not joined.
        self.share("licensed", "fast")
        self.share("east", "fast")
        self.share("tenant", "slow")
        self.refresh(*HOSTS[:4])
        self.assertEqual([None] * 4, list(map(self.own_disk, HOSTS[:4])))

    def test_an_isolated_aggregate_on_the_pool_leaves_its_other_hosts_alone(self):
        self.add_hosts("host1", "host2")
        self.add_traits("host2", "CUSTOM_LICENSED")
        self.add_aggregate("licensed")
        self.pool_of("host1", "host2")
        self.share("licensed", "pool")
        self.assertEqual("host1", self.host_of(self.launch()))
        patching.restore_classes()
        self.launch(expect="ERROR")

    def test_wrong_pairs_do_not_use_up_the_limit_on_results(self):
        self.flags(group="scheduler", max_placement_results=1)
        self.add_hosts("host1", driver=cloud.STOCK)
        for number in range(8):
            self.add_pool(f"pool{number}", 78, "host1")
        for _ in range(3):
            self.assertEqual({"host1": 1}, self.disks(self.launch(1)))

    def test_a_trait_of_the_pool_allows_a_move_within_a_full_pool(self):
        self.add_hosts("host1", "host2")
        self.pool_of("host1", "host2")
        self.add_traits("pool", "STORAGE_DISK_SSD")
        flavor = self.sized(78, **{"trait:STORAGE_DISK_SSD": "required"})
        server = self.launch(host="host1", flavor=flavor)
        self.assertEqual("host2", self.host_of(self.live_migrate(server)))
        self.assert_usage(pool=78)
