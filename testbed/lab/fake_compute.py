"""Starts nova-compute with a fake driver that has one SR-IOV network card.

Nova's own fake cards have IDs that are too long for its tables on MariaDB.
"""

# First, since it chooses the concurrency mode before nova's other modules load.
from nova.cmd import compute  # isort: skip

import json
from typing import Any

from nova.virt import fake

_INTEL_82576 = {"vendor_id": "8086", "product_id": "10c9"}


class DriverWithCard(fake.FakeDriverWithPciResources):
    def get_available_resource(self, nodename: str) -> Any:
        resources = super().get_available_resource(nodename)
        first = json.loads(resources["pci_passthrough_devices"])[0]
        resources["pci_passthrough_devices"] = json.dumps([first | _INTEL_82576])
        return resources


if __name__ == "__main__":
    # Nova looks for drivers only under nova.virt.
    fake.DriverWithCard = DriverWithCard
    compute.main()
