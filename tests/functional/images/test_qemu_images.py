from unittest import mock

import fixtures
import nova.conf
from nova.tests import fixtures as nova_fixtures

from testbed.embedded import controllers

CONF = nova.conf.CONF


class QemuImageTestCase(controllers.ControllerTestCase):
    def setUp(self):
        super().setUp()
        self.image = self.image_with(hypervisor_type="QEMU")


class WithOurFilter(QemuImageTestCase):
    def configure(self):
        enabled = [
            name.replace("ImagePropertiesFilter", "CompatImagePropertiesFilter")
            for name in CONF.filter_scheduler.enabled_filters
        ]
        available = [
            "nova.scheduler.filters.all_filters",
            "nova_pcicare.scheduler.filters.CompatImagePropertiesFilter",
        ]
        self.flags(
            enabled_filters=enabled,
            available_filters=available,
            group="filter_scheduler",
        )

    def assert_asks_for_qemu(self, server):
        image = self.stored_spec(server)["nova_object.data"]["image"]
        properties = image["nova_object.data"]["properties"]["nova_object.data"]
        self.assertEqual("qemu", properties["img_hv_type"])

    def test_boot_migrate_live_migrate_and_resize(self):
        server = self.boot(image_uuid=self.image, host="host1")
        self.migrate(server)
        self.assertEqual("host2", self.host_of(server))
        self._live_migrate(server)
        self.assertEqual("host1", self.host_of(server))
        self._resize_server(server, "2")
        self.assertEqual("host2", self.host_of(server))
        self.assert_asks_for_qemu(server)

    def test_rebuild_unshelve_and_evacuate(self):
        server = self.boot(host="host1")
        self._rebuild_server(server, self.image)
        self._shelve_server(server)
        self._unshelve_server(server)
        source = self.host_of(server)
        service = self.api.get_services(host=source, binary="nova-compute")[0]
        self.api.put_service_force_down(service["id"], True)
        self._evacuate_server(server)
        self.assertNotEqual(source, self.host_of(server))
        self.assert_asks_for_qemu(server)

    def test_boot_from_its_snapshot_and_from_a_volume(self):
        server = self.boot(image_uuid=self.image)
        action = {"createImage": {"name": "snapshot"}}
        snapshot = self.api.post_server_action(server["id"], action)["image_id"]
        # Nova 27's simulation of glance leaves min_disk a string.
        uploaded = {"status": "active", "disk_format": "raw", "min_disk": 0}
        self.glance.images[snapshot].update(uploaded)
        self.assert_asks_for_qemu(self.boot(image_uuid=snapshot))
        self.assert_asks_for_qemu(boot_from_volume(self, "ACTIVE"))

    def test_an_image_for_another_hypervisor_still_finds_no_host(self):
        self.glance.images[self.image]["properties"]["hypervisor_type"] = "vmware"
        server = self.boot(image_uuid=self.image, expected_state="ERROR")
        self.assertIn("No valid host", server["fault"]["message"])


class OnStockNova(QemuImageTestCase):
    def test_boots_find_no_host(self):
        from_image = self.boot(image_uuid=self.image, expected_state="ERROR")
        for server in (from_image, boot_from_volume(self, "ERROR")):
            self.assertIn("No valid host", server["fault"]["message"])

    def test_a_server_from_before_the_upgrade_cannot_move(self):
        stock = "nova.scheduler.filters.image_props_filter.ImagePropertiesFilter"
        with mock.patch(f"{stock}.host_passes", return_value=True):
            server = self.boot(image_uuid=self.image)
        del self.glance.images[self.image]["properties"]["hypervisor_type"]

        # The harness turns the cast into a call, so its failure reaches the API.
        self.api.post_server_action(
            server["id"], {"migrate": None}, check_response_status=[500]
        )

        self._assert_resize_migrate_action_fail(server, "migrate", "NoValidHost")


def boot_from_volume(test, expected_status):
    """Boot from a volume that has its image's properties, as cinder gives them."""
    if not hasattr(test, "cinder"):
        test.useFixture(nova_fixtures.CinderFixture(test))
    get = mock.Mock()
    test.useFixture(fixtures.MonkeyPatch("nova.volume.cinder.API.get", get))
    volume = "6ca404f3-d844-4169-bb96-bc792f37de98"
    get.return_value = {
        "id": volume,
        "size": 1,
        "status": "available",
        "attach_status": "detached",
        "bootable": True,
        "multiattach": False,
        "volume_image_metadata": {"image_id": test.image, "hypervisor_type": "QEMU"},
    }
    request = test._build_server(image_uuid="", networks="none")
    request["block_device_mapping_v2"] = [
        {
            "source_type": "volume",
            "destination_type": "volume",
            "boot_index": 0,
            "uuid": volume,
        }
    ]
    server = test.api.post_server({"server": request})
    return test._wait_for_state_change(server, expected_status)
