"""How soon a device comes back, and what the plugin costs nova."""

import argparse
import statistics
import time
from unittest import mock

from testbed.embedded import cloud, faults, release_paths, standalone

# isort: split
from placement.objects import allocation, resource_provider

from nova_pcicare.cleaners import command

HOST_IS_UP = [
    path
    for path in release_paths.ALL
    if not path.__name__.startswith(("local_delete", "evacuate"))
]


class Stopwatch:
    """Times events inside placement, so that polling adds nothing."""

    def __init__(self, running, drive):
        self.provider = running.provider(drive)
        self.freed = self.unreserved = self.cleaner = 0
        self._watch(running, allocation, "_delete_allocations_by_ids", self._removal)
        self._watch(running, allocation, "_set_allocations", self._removal)
        self._watch(running, resource_provider, "_set_inventory", self._inventory)
        self._watch(running, command.CommandCleaner, "clean", self._clean)
        self._drive, self._used = drive, False

    def _watch(self, running, owner, name, after):
        original = getattr(owner, name)

        def timed(*args, **kwargs):
            began = time.monotonic()
            result = original(*args, **kwargs)
            after(began, *args)
            return result

        patcher = mock.patch.object(owner, name, timed)
        patcher.start()
        running.addCleanup(patcher.stop)

    def _removal(self, began, context, *args):
        provider = resource_provider.ResourceProvider.get_by_uuid(
            context, self.provider
        )
        used = bool(allocation.get_all_by_resource_provider(context, provider))
        if self._used and not used:
            self.freed = began
        self._used = used

    def _inventory(self, began, context, provider, inventories):
        if provider.uuid == self.provider and not inventories[0].reserved:
            self.unreserved = time.monotonic()

    def _clean(self, began, cleaner, job):
        if job.device.provider_uuid == self.provider:
            self.cleaner = time.monotonic() - began


def release(rounds):
    print("Allocation removed to reserved 0, less the cleaner (target: p95 <= 1 s)")
    with standalone.running(cloud.Cloud) as running:
        (drive,) = running.add_host("host1")
        running.add_host("host2", drives=2)
        watch = Stopwatch(running, drive)
        for path in HOST_IS_UP:
            lags = []
            for _ in range(rounds):
                erasures = drive.erasures
                path(running)
                running.assert_comes_back(drive, erasures + 1)
                lags.append(watch.unreserved - watch.freed - watch.cleaner)
                for server in running.api.get_servers():
                    running.delete(server)
                for other in running.judge.drives.values():
                    running.wait_until(
                        lambda d=other: not running.reserved(d), "drives"
                    )
            p95 = statistics.quantiles(lags, n=20, method="inclusive")[-1]
            median = statistics.median(lags)
            print(
                f"  {path.__name__:<30} median {median:.2f} s, p95 {p95:.2f} s",
                flush=True,
            )


def boot(rounds):
    # Casts as calls: the request returns when the build ends, with no polling.
    with standalone.running(cloud.Cloud, CAST_AS_CALL=True) as running:
        hosts = {"stock": cloud.STOCK, "ours": cloud.PLUGIN}
        drives = {
            name: running.add_host(name, 4, driver) for name, driver in hosts.items()
        }
        requests = {}
        for name in hosts:
            running.periodic(name)
            with faults.placement_requests() as seen:
                running.periodic(name)
            requests[name] = len(seen)
        print(f"Placement requests in a periodic task, all devices clean: {requests}")

        times = {name: [] for name in hosts}
        for turn in range(rounds + 1):
            for name in sorted(hosts, reverse=bool(turn % 2)):
                times[name].append(_time_one_boot(running, name, drives[name]))
        # The first of each fills caches.
        stock, ours = times["stock"][1:], times["ours"][1:]
        ratio = statistics.median(b / a for a, b in zip(stock, ours))
        print(
            f"Boot, median of {rounds} pairs: stock {statistics.median(stock):.3f} s, "
            f"ours {statistics.median(ours):.3f} s, {ratio - 1:+.1%} (target: <= +3%)"
        )


def _time_one_boot(running, host, drives):
    manager, ended = running.computes[host].manager, []
    succeeded = mock.patch.object(
        manager, "_build_succeeded", lambda node: ended.append(time.monotonic())
    )
    with succeeded:
        began = time.monotonic()
        server = running.create(host)
        running.wait_until(lambda: ended, "the build")
    (drive,) = running.drives_of(server)
    running.delete(server)
    if host == "stock":
        drive.path.write_bytes(b"")
        running.set_inventory(drive, reserved=0)
    running.wait_until(lambda: not any(map(running.reserved, drives)), "the drive")
    return ended[0] - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--releases", type=int, default=20, help="for each path")
    parser.add_argument("--boots", type=int, default=100, help="on each driver")
    arguments = parser.parse_args()
    if arguments.boots:
        boot(arguments.boots)
    if arguments.releases:
        release(arguments.releases)


if __name__ == "__main__":
    main()
