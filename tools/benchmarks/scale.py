"""Many devices released at once, and a ledger with a long past."""

import argparse
import json
import pathlib
import resource
import statistics
import subprocess
import sys
import tempfile
import time

from testbed.embedded import cloud, faults, standalone

# isort: split
from testbed.model import world


def release_at_once(count):
    """Release every drive of a host in one moment, as 'resume' does."""
    with standalone.running(cloud.Cloud, OPTIONS={}) as running:
        running.cleaner_command = lambda host: ""
        drives = running.add_host(drives=count)
        running.run_command("pause")
        del running.cleaner_command
        running.restart()
        reconciler = running.reconciler()

        def records():
            with reconciler.ledger.reading() as tables:
                return tables.in_slots().values()

        running.wait_until(
            lambda: all(r.waiting_for for r in records()), "a pause", 600
        )
        for drive in drives:
            drive.write("a tenant")
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        with faults.placement_requests() as requests:
            began, cpu = time.monotonic(), time.process_time()
            running.run_command("resume")
            running.wait_until(lambda: not running.service().reserved(), "drives", 900)
            took, cpu = time.monotonic() - began, time.process_time() - cpu
        grown = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - peak
        assert not any(drive.tenant or running.reserved(drive) for drive in drives)
    print(
        f"{count} devices: {took:.1f} s ({cpu / count * 1000:.0f} ms of CPU each), "
        f"{len(requests)} placement requests ({len(requests) / count:.1f} each), "
        f"peak memory +{grown / 1024:.1f} MiB",
        flush=True,
    )


def long_past(cleans):
    with tempfile.TemporaryDirectory() as directory:
        model = world.World(pathlib.Path(directory), slots=32)
        model.run()
        with model.reconciler.ledger.writing() as tables:
            records = list(tables.in_slots().values())
            entry = json.dumps(tables.certificates(records[0], 1)[0])
            for table in ("events", "certificates"):
                tables.connection.executemany(
                    f"INSERT INTO {table} (address, drive, entry) VALUES (?, ?, ?)",
                    (
                        (records[n % 32].address, records[n % 32].drive_id, entry)
                        for n in range(cleans)
                    ),
                )
        settings = pathlib.Path(directory, "nova.conf")
        settings.write_text(f"[DEFAULT]\nhost=host1\n[pcicare]\nstate_dir={directory}")
        command = [
            pathlib.Path(sys.prefix, "bin/nova-pcicare"),
            "--config-file",
            settings,
        ]

        def ask(*words):
            return lambda: subprocess.run(
                [*command, "device", *words], check=True, capture_output=True
            )

        print(
            f"Ledger with {cleans} past cleans "
            f"({model.reconciler.ledger.path.stat().st_size >> 20} MiB): "
            f"start {_median_time(model.start) * 1000:.0f} ms, "
            f"device list {_median_time(ask('list')):.2f} s, "
            f"certificate {_median_time(ask('certificate', '81:00.0')):.2f} s",
            flush=True,
        )


def _median_time(action):
    times = []
    for _ in range(7):
        began = time.monotonic()
        action()
        times.append(time.monotonic() - began)
    return statistics.median(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", type=int, nargs="*", default=[32, 320])
    parser.add_argument("--cleans", type=int, nargs="*", default=[0, 1_000_000])
    arguments = parser.parse_args()
    for count in arguments.devices:
        release_at_once(count)
    for cleans in arguments.cleans:
        long_past(cleans)


if __name__ == "__main__":
    main()
