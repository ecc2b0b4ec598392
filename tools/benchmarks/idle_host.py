"""What an idle host asks of libvirt, and how soon it withdraws a pulled drive."""

import argparse
import random
import time
import types

from testbed.embedded import cloud, libvirt_calls, standalone

WINDOW = 120


def calls_in_a_minute(guests):
    with standalone.running(cloud.Cloud) as running:
        running.flags(group="quota", instances=-1)
        running.add_host(drives=guests)
        for _ in range(guests):
            running.boot()
        running.settle()
        calls = running.useFixture(libvirt_calls.Counter()).calls
        time.sleep(WINDOW)
        return sum(calls.values()) * 60 / WINDOW


def withdrawals(trials):
    with standalone.running(cloud.Cloud, READABLE=True) as running:
        (drive,) = running.add_host()
        slot = types.SimpleNamespace(host=drive.host, address=drive.address)
        for _ in range(trials):
            running.wait_until(lambda: not running.reserved(slot), "the offer")
            # Or each would be pulled at the same point between two polls.
            time.sleep(random.uniform(0, 3))
            running.arrange({drive: None})
            began = time.monotonic()
            running.wait_until(lambda: running.reserved(slot), "the withdrawal")
            yield time.monotonic() - began
            running.arrange({drive: slot.address})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--guests", type=int, nargs="*", default=[4, 8, 16])
    parser.add_argument("--pulls", type=int, default=20)
    arguments = parser.parse_args()
    for guests in arguments.guests:
        calls = calls_in_a_minute(guests)
        print(f"{guests} guests: {calls:.0f} libvirt calls a minute", flush=True)
    if arguments.pulls:
        worst = max(withdrawals(arguments.pulls))
        print(f"A pulled drive is withdrawn after at most {worst:.1f} s")


if __name__ == "__main__":
    main()
