"""What watching costs in a large pool, beside nova's periodic task."""

import gc
import sys
import time
import tracemalloc

from tests.functional.ironic import cloud

CHANGED = 5


class Scale(cloud.Cloud):
    size = 100

    def measure(self):
        nodes = self.ironic.enrol(self.size)
        # Registering the nodes is the slow part, so the drivers share one cloud.
        self.flags(compute_driver=cloud.STOCK)
        self.start()
        lines = [self.cost("stock periodic task", self.periodic)]
        self.compute.stop()
        self.flags(compute_driver=cloud.PLUGIN)
        self.start()
        lines.append(self.cost("our periodic task", self.periodic))
        self.look()
        lines.append(self.cost("look, no change", self.look))
        lines.append(self.memory())
        for node in nodes[:CHANGED]:
            self.ironic.maintain(node)
        lines.append(self.cost(f"look, {CHANGED} changed", self.look))
        self.assertEqual(self.size - CHANGED, len(self.offered()))
        type(self).report = "\n".join(lines)

    def cost(self, name, action):
        self.wire.seen.clear()
        started, cpu = time.monotonic(), time.process_time()
        with self.placement_requests() as seen:
            action()
        return (
            f"  {name:20} {len(self.wire.seen)} Ironic and {len(seen)} placement "
            f"requests, {time.monotonic() - started:.2f} s "
            f"({time.process_time() - cpu:.3f} s of CPU in nova and placement)"
        )

    def memory(self):
        tracemalloc.start()
        self.look()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return (
            f"  {'memory':20} {peak >> 10} KiB at the peak of a look; "
            f"{size_of(self.driver.builds.reservations) >> 10} KiB kept"
        )


def size_of(table):
    kept = [each for each in vars(table).values() if isinstance(each, dict)]
    return sum(sys.getsizeof(each) for each in kept + gc.get_referents(*kept))
