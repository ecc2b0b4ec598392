"""What 'openstack pcicare device list' costs in a large fleet, on real placement."""

import argparse
import collections
import time
from unittest import mock
import uuid

from testbed.embedded import cloud, standalone

# isort: split
from nova_pcicare.devices import traits
from nova_pcicare.devices.commands import placement_view
from nova_pcicare.devices.rules.states import State

#: The drives of each host.
MIX = [State.IN_USE] * 14 + [State.CLEAN] * 3
MIX += [State.DIRTY, State.HELD, State.QUARANTINED]
MARKS = {State.HELD: [traits.HELD], State.QUARANTINED: [traits.QUARANTINED]}


class Stage:
    def __init__(self, placement):
        self._placement = placement
        for trait in (traits.MANAGED, traits.HELD, traits.QUARANTINED):
            self._send("put", f"/traits/{trait}", None)

    def add_host(self, name):
        root = self._add_provider(name, None, "MEMORY_MB", 4096)
        for slot, state in enumerate(MIX):
            drive = self._add_provider(
                f"{name}_0000:81:{slot:02X}.0", root, "PCI_DEVICE", 1
            )
            marks = [traits.ONE_TIME_USE, traits.MANAGED, *MARKS.get(state, [])]
            self._update(drive, "traits", marks, generation=1)
            if state is State.IN_USE:
                self._allocate(drive)
            if state is not State.CLEAN:
                reserved = {"PCI_DEVICE": {"total": 1, "reserved": 1}}
                generation = 3 if state is State.IN_USE else 2
                self._update(drive, "inventories", reserved, generation)

    def _add_provider(self, name, parent, resource, total):
        body = {"name": name, "parent_provider_uuid": parent}
        provider = self._send("post", "/resource_providers", body)["uuid"]
        self._update(provider, "inventories", {resource: {"total": total}}, 0)
        return provider

    def _allocate(self, drive):
        body = {"project_id": "tenant", "user_id": "tenant"}
        body["allocations"] = {drive: {"resources": {"PCI_DEVICE": 1}}}
        self._send("put", f"/allocations/{uuid.uuid4()}", body)

    def _update(self, provider, part, value, generation):
        body = {part: value, "resource_provider_generation": generation}
        self._send("put", f"/resource_providers/{provider}/{part}", body)

    def _send(self, verb, path, body):
        response = getattr(self._placement, verb)(path, body, version="1.26")
        assert response.status < 300, response.body
        return response.body


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hosts", type=int, default=50, help="of 20 devices each")
    hosts = parser.parse_args().hosts
    with standalone.running(cloud.Cloud) as running:
        stage, listed = Stage(running.placement), running.fleet()
        for number in range(hosts):
            stage.add_host(f"host{number}")
        for name, states in ("all", placement_view.STATES), ("quarantined", MIX[-1:]):
            client = listed._placement
            with mock.patch.object(client, "send", wraps=client.send) as sent:
                began = time.monotonic()
                rows = listed.rows(None, states)
                took = time.monotonic() - began
            found = collections.Counter(row["state"] for row in rows)
            assert found == {s: MIX.count(s) * hosts for s in states if s in MIX}, found
            print(
                f"{name}: {len(rows)} of {hosts * len(MIX)} devices in {took:.2f} s "
                f"and {sent.call_count} requests"
            )


if __name__ == "__main__":
    main()
