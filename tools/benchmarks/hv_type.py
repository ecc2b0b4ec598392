"""Time and memory of `nova-pcicare hv-type fix` over 10,000 and 100,000 servers.

Every server carries the property, which is the slowest case. The databases are
SQLite files, or with --mariadb URL, scratch databases on that server.
"""

import argparse
from pathlib import Path
import subprocess
import sys
import tempfile
import time

import sqlalchemy as sa

from testbed import nova_databases

SIZES = (10_000, 100_000)
TARGET_SECONDS = 60
# A child's peak memory starts at its parent's, so a small process stands between.
MEASURE = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:]); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def measure(directory, servers, *arguments):
    command = ["nova-pcicare", "--config-file", "nova.conf", "hv-type", "fix"]
    started = time.monotonic()
    result = subprocess.run(
        [sys.executable, "-c", MEASURE, *command, *arguments],
        cwd=directory,
        capture_output=True,
        text=True,
    )
    if f" {servers} server(s)" not in result.stdout:
        sys.exit(f"The command missed some servers:\n{result.stdout}{result.stderr}")
    return time.monotonic() - started, int(result.stdout.split()[-1]) / 1024


def run(servers, mariadb):
    with tempfile.TemporaryDirectory() as directory:

        def url_for(name):
            if not mariadb:
                return f"sqlite:///{directory}/{name}.db"
            with sa.create_engine(mariadb).begin() as server:
                server.exec_driver_sql(f"CREATE OR REPLACE DATABASE benchmark_{name}")
            return f"{mariadb.rstrip('/')}/benchmark_{name}"

        databases = nova_databases.NovaDatabases(url_for)
        for _ in range(servers // 2000):
            for cell in databases.cells:
                databases.add_servers(1000, cell, hypervisor_type="QEMU")
        Path(directory, "nova.conf").write_text(databases.nova_conf())
        for step, arguments in (
            ("scan", []),
            ("apply", ["--apply", "--backup", "undo"]),
            ("undo", ["--apply", "--undo", "undo"]),
        ):
            seconds, mib = measure(directory, servers, *arguments)
            print(f"{servers:7} servers, {step:5} {seconds:5.1f} s {mib:5.0f} MiB")
        databases.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mariadb", metavar="URL")
    mariadb = parser.parse_args().mariadb
    print(
        f"Target: scan {SIZES[-1]} in {TARGET_SECONDS} s, in the memory of {SIZES[0]}"
    )
    for servers in SIZES:
        run(servers, mariadb)


if __name__ == "__main__":
    main()
