"""Adds one-time use to a nova without it, as a vendor's build of 27 does."""

import fixtures
from nova.compute import pci_placement_translator as translator

from nova_pcicare.devices.traits import ONE_TIME_USE
from testbed.embedded import old_nova


class OneTimeUse(fixtures.Fixture):
    def _setUp(self):
        old_nova.teach_placement(ONE_TIME_USE)
        provider = translator.PciResourceProvider
        add_parent, update = provider.add_parent, provider.update_provider_tree

        def add_and_tag(self, dev, tags):
            add_parent(self, dev, tags)
            if tags.get("one_time_use") == "true":
                self.traits.add(ONE_TIME_USE)

        def reserve_if_claimed(self, inventory):
            pci_device = self.parent_dev
            if "instance_uuid" in pci_device and pci_device.instance_uuid:
                inventory["reserved"] = inventory["total"]

        def update_and_reserve(self, tree, *arguments):
            update(self, tree, *arguments)
            if self.parent_dev and ONE_TIME_USE in self.traits:
                inventories = tree.data(self.name).inventory
                self._handle_one_time_use(inventories[self.resource_class])
                tree.update_inventory(self.name, inventories)

        for name, function in {
            "add_parent": add_and_tag,
            "update_provider_tree": update_and_reserve,
            "_handle_one_time_use": reserve_if_claimed,
        }.items():
            self.useFixture(
                fixtures.MonkeyPatch(
                    f"{translator.__name__}.PciResourceProvider.{name}", function
                )
            )
