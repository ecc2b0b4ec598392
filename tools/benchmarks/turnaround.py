"""Erases side by side, and the restart of a host whose drives are sealed."""

import argparse
import statistics
import time
from unittest import mock

from testbed.embedded import cloud, drives, standalone

# isort: split
from nova_pcicare.cleaners import command

ERASE_SECONDS = 3
SEALED = {"READABLE": True, "READER": drives.CountingReader, "OPTIONS": {}}


def _all_offered(running, host="host1"):
    """By the service's memory, since polling placement would slow it down."""
    reconciler = running.reconciler(host)
    slots = len(running.judge.on(host))

    def offered():
        with reconciler.ledger.reading() as tables:
            found = tables.in_slots().values()
        ready = sum(drive.available and drive.slot.offered for drive in found)
        return ready == len(reconciler.discovery.checked) == slots

    running.wait_until(offered, "the drives")


def erase_at_once(running, count):
    """Time from the end of a pause until that many dirty drives are offered."""
    running.run_command("pause")
    dirty = running.judge.on("host1")[:count]
    for drive in dirty:
        running.ask("clean", drive)
    running.settle()
    began = time.monotonic()
    running.run_command("resume")
    _all_offered(running)
    took = time.monotonic() - began
    assert not any(map(running.reserved, dirty))
    return took


def side_by_side(rounds):
    def slowly(cleaner, job, clean=command.CommandCleaner.clean):
        time.sleep(ERASE_SECONDS)
        return clean(cleaner, job)

    options = cloud.Cloud.OPTIONS | {"max_concurrent_cleans": 8}
    with standalone.running(
        cloud.Cloud, OPTIONS=options, LONGEST_PAUSE=0.02
    ) as running:
        running.add_host(drives=8)
        _all_offered(running)
        with mock.patch.object(command.CommandCleaner, "clean", slowly):
            pairs = [[erase_at_once(running, n) for n in (1, 8)] for _ in range(rounds)]
    one, eight = map(statistics.median, zip(*pairs))
    print(
        f"Erases of {ERASE_SECONDS} s: one {one:.2f} s, eight {eight:.2f} s, "
        f"{eight / one:.2f} times as long"
    )


def restart(rounds):
    with standalone.running(cloud.Cloud, LONGEST_PAUSE=0.02, **SEALED) as running:
        sealed = running.add_host(drives=16)
        _all_offered(running)
        erasures, times = [drive.erasures for drive in sealed], []
        with mock.patch.object(drives.FileReader, "find_data") as read_through:
            for _ in range(rounds):
                running.power_off()
                began = time.monotonic()
                running.start("host1")
                _all_offered(running)
                times.append(time.monotonic() - began)
        again = sum(drive.erasures - n for drive, n in zip(sealed, erasures))
    print(
        f"16 sealed drives are offered {statistics.median(times):.1f} s after the "
        f"service is started; {read_through.call_count} read through, {again} erased"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    side_by_side(rounds)
    restart(rounds)


if __name__ == "__main__":
    main()
