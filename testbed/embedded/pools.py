"""The embedded cloud with disk pools, which it sets up by hand as an operator can."""

import io
import json
import os
from unittest import mock
import uuid

import fixtures
from nova.tests import fixtures as nova_fixtures

from nova_pcicare.boundary import patching, tracker
from nova_pcicare.cli import main
from nova_pcicare.cli import status_checks as status
from nova_pcicare.pools import host_storage
from nova_pcicare.pools.ceph import Ceph
from nova_pcicare.pools.host import periodic
from nova_pcicare.services import controller
from testbed.embedded import cloud
from testbed.simulator.ceph import Cluster

status.register_options()

#: What each simulated host reports as its own.
HOST_GB = 128


class PoolCloud(cloud.Cloud):
    HOOKS = True

    def setUp(self):
        super().setUp()
        # Afterwards, since nova's harness replaces the report client's requests.
        if self.HOOKS:
            controller.install()
            self.addCleanup(patching.restore_classes)
        self.stub_out("nova.virt.libvirt.LibvirtDriver.instance_on_disk", _no)
        self._configure_before_each_look()
        self.uuids = {}
        self.settings = {}
        self.mounts = {}
        self._mounts_dir = self.useFixture(fixtures.TempDir()).path
        #: The size of every mount.
        self.storage_gb = 78
        self._simulate_mounts()
        self._simulate_ceph()

    def _simulate_mounts(self):
        statvfs = os.statvfs

        def measure(path):
            if not str(path).startswith(self._mounts_dir):
                return statvfs(path)
            size, free = self.storage_gb, self.storage_gb - 1
            return os.statvfs_result((2**30, 2**30, size, free, free, 0, 0, 0, 0, 255))

        self.useFixture(fixtures.MockPatchObject(os, "statvfs", measure))

    def _simulate_ceph(self):
        """A mount that is named as a pool of ``self.ceph`` stands for that pool.

        Nova's simulated libvirt has no RBD, so only the plugin is told of it.
        """
        self.ceph = self.useFixture(Cluster())

        def storage(conf, of_a_directory=host_storage.from_conf):
            name = os.path.basename(conf.instances_path)
            on_ceph = name in self.ceph.pools
            return Ceph(name, None, None) if on_ceph else of_a_directory(conf)

        self.patch(host_storage, "from_conf", storage)

    # Hosts and pools

    def add_hosts(self, *names, drives=0, driver=None, mount="nfs"):
        for name in names:
            self.mounts[name] = os.path.join(self._mounts_dir, mount)
            os.makedirs(self.mounts[name], exist_ok=True)
            self.add_host(name, drives=drives, driver=driver)
            self.uuids[name] = self.compute_rp_uuids[name]

    def start(self, name, driver=None):
        self._configure(name)
        super().start(name, driver)

    def _configure_before_each_look(self):
        check = periodic.PoolMember.check

        def configured(member, context, node, updated):
            self._configure(node.host)
            check(member, context, node, updated)

        self.useFixture(
            fixtures.MockPatchObject(periodic.PoolMember, "check", configured)
        )

    def _configure(self, name):
        """All hosts share one configuration here."""
        self.flags(instances_path=self.mounts[name])
        self.flags(
            group="pcicare", shared_disk_provider=self.settings.get(name, "auto")
        )

    def refresh(self, *names):
        """A periodic task, once nova's provider cache has run out."""
        for name in names:
            client = self.computes[name].manager.reportclient
            tracker.expire(client, self.uuids[name])
            self.periodic(name)

    def add_zone(self, *hosts):
        body = {"aggregate": {"name": "zone", "availability_zone": "zone"}}
        zone = self.api.post_aggregate(body)
        for host in hosts:
            self.api.add_host_to_aggregate(zone["id"], host)
        return zone

    def add_pool(self, name, size, *hosts):
        pool = self.uuids[name] = str(uuid.uuid4())
        self.post_to_placement("/resource_providers", {"name": name, "uuid": pool})
        self.resize_pool(name, size)
        self._edit(name, "traits", lambda _: ["MISC_SHARES_VIA_AGGREGATE"])
        self.share(name, name, *hosts)

    def pool_of(self, *hosts, name="pool", size=78):
        self.add_pool(name, size, *hosts)
        self.refresh(*hosts)

    def create_pool(self, *arguments, on=None):
        """As an operator would, with `pool create` on a host or on a controller."""
        made = self.pool_command("create", "pool", *arguments, on=on)
        self.assertIsInstance(made, dict)
        self.uuids["pool"] = made["uuid"]
        return made

    def inventory_of(self, name):
        return self._get_provider_inventory(self.uuids[name])["DISK_GB"]

    def add_traits(self, name, *traits):
        for trait in traits:
            if trait.startswith("CUSTOM_"):
                self.placement.put(f"/traits/{trait}", {}, version="1.28")
        self._edit(name, "traits", lambda old: sorted({*old, *traits}))

    def resize_pool(self, name, size, **fields):
        self._edit(
            name, "inventories", lambda _: {"DISK_GB": {"total": size, **fields}}
        )

    def share(self, pool, *members):
        for member in members:
            self._edit(member, "aggregates", lambda old: [*old, self.uuids[pool]])

    def unshare(self, pool, member):
        kept = lambda old: sorted(set(old) - {self.uuids[pool]})  # noqa: E731
        self._edit(member, "aggregates", kept)

    def _edit(self, name, part, change):
        url = f"/resource_providers/{self.uuids[name]}/{part}"
        body = self.placement.get(url, version="1.28").body
        body[part] = change(body[part])
        answer = self.placement.put(url, body, version="1.28")
        self.assertEqual(200, answer.status, answer.body)

    def post_to_placement(self, url, body):
        answer = self.placement.post(url, body, version="1.28")
        self.assertLess(answer.status, 300, answer.body)

    def problems(self, host):
        return " ".join(self.computes[host].driver.pcicare_pool.member.problems)

    def own_disk(self, host):
        inventories = self._get_provider_inventory(self.uuids[host])
        return inventories.get("DISK_GB", {}).get("total")

    # Servers

    def sized(self, disk, ephemeral=0, swap=0, **specs):
        key = (disk, ephemeral, swap, str(specs))
        if key not in self._flavors:
            self._flavors[key] = self._create_flavor(
                vcpu=1,
                memory_mb=128,
                disk=disk,
                ephemeral=ephemeral,
                swap=swap,
                extra_spec=specs or None,
            )
        return self._flavors[key]

    def launch(self, disk=10, host=None, expect="ACTIVE", flavor=None, **fields):
        body = self._build_server(
            image_uuid=cloud.IMAGE,
            flavor_id=flavor or self.sized(disk),
            networks="none",
            host=host,
        )
        return self.rested(self.api.post_server({"server": body | fields}), expect)

    def launch_from_volume(self, flavor):
        volume = {
            "uuid": nova_fixtures.CinderFixture.IMAGE_BACKED_VOL,
            "source_type": "volume",
            "destination_type": "volume",
            "boot_index": 0,
        }
        return self.launch(flavor=flavor, imageRef="", block_device_mapping_v2=[volume])

    def evacuate(self, server, host=None, expect="ACTIVE"):
        return self.act(server, "evacuate", {"host": host} if host else {}, expect)

    def force(self, server, action, host, expect="ACTIVE"):
        """Before microversion 2.30, a named host is always forced."""
        bodies = {
            "evacuate": {"onSharedStorage": False},
            "os-migrateLive": {"block_migration": False, "disk_over_commit": False},
        }
        with mock.patch.object(self.api, "microversion", "2.1"):
            self.api.post_server_action(
                server["id"], {action: bodies[action] | {"host": host}}
            )
        return self.rested(server, expect)

    def host_of(self, server):
        return self.show(server)["OS-EXT-SRV-ATTR:host"]

    # Placement

    def usage(self):
        """DISK_GB in use, by the name of each provider that has some."""
        used = {
            name: self._get_provider_usages(provider).get("DISK_GB")
            for name, provider in self.uuids.items()
        }
        return {name: size for name, size in used.items() if size}

    def consumers(self, name):
        url = f"/resource_providers/{self.uuids[name]}/allocations"
        held = self.placement.get(url).body["allocations"]
        return {consumer: part["resources"] for consumer, part in held.items()}

    def total_usage(self):
        return sum(self.usage().values())

    def disks(self, server):
        held = self._get_allocations_by_server_uuid(server["id"])
        return {
            name: held[provider]["resources"]["DISK_GB"]
            for name, provider in self.uuids.items()
            if "DISK_GB" in held.get(provider, {}).get("resources", ())
        }

    def assert_usage(self, **expected):
        """Nova frees some allocations just after a server has come to rest."""
        self.wait_until(
            lambda: self.usage() == expected,
            lambda: f"{expected}, not {self.usage()}",
            patience=10,
        )

    def set_disks(self, server, **disks):
        url = f"/allocations/{server['id']}"
        body = self.placement.get(url, version="1.28").body
        held = {at: part["resources"] for at, part in body["allocations"].items()}
        for resources in held.values():
            resources.pop("DISK_GB", None)
        for name, size in disks.items():
            held.setdefault(self.uuids[name], {})["DISK_GB"] = size
        body["allocations"] = {at: {"resources": r} for at, r in held.items() if r}
        self.post_to_placement("/allocations", {server["id"]: body})

    # Commands

    def settings_file(self, host=None):
        """The nova.conf of a compute host, or of a controller."""
        lines = ["[DEFAULT]"]
        if host:
            lines += [
                f"compute_driver = {cloud.PLUGIN}",
                f"instances_path = {self.mounts[host]}",
            ]
        lines += [
            "[placement]",
            "auth_type = admin_token",
            f"token = {self.placement_fixture.token}",
            f"endpoint = {self.placement_fixture.endpoint}",
        ]
        path = self.state_dir / "nova.conf"
        path.write_text("\n".join(lines))
        return str(path)

    def pool_command(self, *arguments, on=None):
        """Return what it prints, parsed, or else its error."""
        out, errors = io.StringIO(), []
        app = main.App(stdout=out)
        app.LOG = mock.Mock(error=lambda error, *args: errors.append(str(error)))
        with mock.patch.object(app, "configure_logging"):
            settings = f"--config-file={self.settings_file(on)}"
            failed = app.run([settings, "pool", *arguments, "-fjson"])
        return " ".join(errors) if failed else json.loads(out.getvalue())

    def finding(self, host, checks=status.UpgradeChecks):
        """What nova-pcicare-status says of shared storage on a host."""
        self._configure(host)
        self.stub_out("nova.virt.node.read_local_node_uuid", lambda: self.uuids[host])
        result = dict(checks._upgrade_checks)["Shared storage"](None)
        return result.details if result.code else ""


def _no(*args):
    return False
