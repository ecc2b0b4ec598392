"""How long a host takes to join a pool, and what it then costs, on real placement."""

import argparse
import time
import uuid

from testbed.embedded import cloud, faults, pools, standalone

# isort: split
from nova import objects
from nova.network import model as network_model

_AT_ONCE = 100


def add_servers(running, host, count):
    """Copies of one booted server, in nova's database and in placement."""
    context, booted = running.cell_context(), running.launch(1, host)["id"]
    model = objects.Instance.get_by_uuid(context, booted, ["flavor"])
    fields = ("host", "node", "compute_id", "project_id", "user_id", "image_ref")
    fields += ("vm_state", "vcpus", "memory_mb", "root_gb", "ephemeral_gb", "flavor")
    held = running.placement.get(f"/allocations/{booted}", version="1.28").body
    held["consumer_generation"] = None
    copies = [str(uuid.uuid4()) for _ in range(count - 1)]
    for copy in copies:
        same = {field: getattr(model, field) for field in fields}
        no_ports = objects.InstanceInfoCache(network_info=network_model.NetworkInfo())
        objects.Instance(context, uuid=copy, info_cache=no_ports, **same).create()
    for start in range(0, len(copies), _AT_ONCE):
        batch = dict.fromkeys(copies[start : start + _AT_ONCE], held)
        running.post_to_placement("/allocations", batch)


def periodic(running, run):
    with faults.placement_requests() as seen:
        began = time.monotonic()
        run("host1")
    return time.monotonic() - began, len(seen)


def measure(count):
    with standalone.running(pools.PoolCloud) as running:
        running.flags(initial_disk_allocation_ratio=100)
        running.add_hosts("host1", driver=cloud.STOCK)
        add_servers(running, "host1", count)
        running.periodic()
        stock = periodic(running, running.periodic)
        running.restart("host1")
        running.add_pool("pool", 2 * count, "host1")
        joining = periodic(running, running.refresh)
        running.assert_usage(pool=count)
        assert running.own_disk("host1") is None
        running.periodic()
        pooled = periodic(running, running.periodic)
    print(f"A periodic task with {count} servers:")
    for name, cost in ("stock", stock), ("joining", joining), ("pooled", pooled):
        print("  {:8} {:5.1f} s, {} placement requests".format(name, *cost), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--servers", type=int, nargs="+", default=[10, 1000])
    for count in parser.parse_args().servers:
        measure(count)


if __name__ == "__main__":
    main()
