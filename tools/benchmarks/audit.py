"""Times ``audit`` on an archive of a million records, and storing and checking them."""

import argparse
import collections
import io
import json
import logging
import pathlib
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
import uuid

from nova_pcicare.devices.audit import (
    archive,
    archive_records,
    files,
    inquiry,
    verification,
)
from nova_pcicare.devices.audit.intake import receive
from nova_pcicare.devices.ledger import certificate, signing
from nova_pcicare.devices.ledger.entries import Query
from testbed.model import nvme_world
from testbed.simulator import simulated_drives

HOSTS, DRIVES, PROJECTS = 500, 16, 1000
YEAR = 365 * 86400
SIGNED_RECORDS = 6000


def real_tenancy(directory):
    """Return the records of one real tenancy, from its claim to its certificate."""
    with simulated_drives.SimulatedDrives() as bay:
        bay.add("0000:81:00.0", serial="S0", capacity=128 << 10)
        host = nvme_world.NvmeWorld(directory, bay)
        host.run()
        host.tenancy(*host.slots.values())
    with host.reconciler.ledger.reading() as tables:
        entries = [json.loads(row.text) for row in tables.journal.after(0, 100)[-4:]]
    for entry in entries:
        del entry["id"], entry["signature"]
    return entries


def fill(store, tenancy, count):
    """A year of even use. Return each host's last record, and its drives' contents."""
    chance, start = random.Random(1), time.time() - YEAR
    keys = [signing.Key.generate() for _ in range(HOSTS)]
    heads, drives = {}, collections.defaultdict(dict)
    tenancies = count // len(tenancy) + 1
    for number in range(tenancies):
        slot, host = divmod(number % (HOSTS * DRIVES), HOSTS)
        facts = {
            "host": f"host{host}",
            "chain": uuid.uuid5(uuid.NAMESPACE_OID, str(host)).hex,
            "drive_id": f"{slot:032}",
            "serial": f"S{host}-{slot}",
            "server_uuid": str(uuid.UUID(int=chance.getrandbits(128))),
            "project_id": f"{chance.randrange(PROJECTS):032}",
            "time": certificate.timestamp(start + YEAR * number / tenancies),
        }
        in_use = number >= tenancies - HOSTS * DRIVES // 2
        for entry in tenancy[:1] if in_use else tenancy:
            head = heads.get(host, {"sequence": 0, "id": None})
            link = {"sequence": head["sequence"] + 1, "previous": head["id"]}
            heads[host] = signed = signing.sign(entry | facts | link, keys[host])
            if head["id"]:
                store.add(signed)
            else:
                # As in a collection, which notes the host's key and its beginning.
                store.connection.commit()
                receive(store, facts["host"], page_of([signed]))
                store.connection.execute("BEGIN")
        data = {
            "data": "server" if in_use else None,
            "why": None,
            "present": True,
            "certificate": None,
        }
        drives[host][slot] = facts | data | {"address": tenancy[0]["address"]}
    return heads, drives


def page_of(entries, head=None, drives=()):
    def link(entry):
        return entry["chain"], entry["sequence"], entry["id"]

    head = head or entries[-1]
    present = {"chain": head["chain"], "drives": list(drives), "unchecked": None}
    page = {"head": link(head), "found": True, "pruned": 0, "more": False}
    rows = [(link(entry), json.dumps(entry)) for entry in entries]
    return page | {"entries": rows, "present": present}


def build(path, tenancy, count):
    with archive.opened(path, create=True) as store:
        store.connection.execute("PRAGMA cache_size = -500000")
        # Half of the drives are still in use, and have only their claim.
        heads, drives = fill(store, tenancy, count + HOSTS * DRIVES)
        store.connection.commit()
        for host, head in heads.items():
            receive(store, f"host{host}", page_of([], head, drives[host].values()))


def timed(work, repeats=5):
    """Return the median elapsed time and CPU time, and the result."""
    times = []
    for _ in range(repeats):
        started, used = time.perf_counter(), cpu()
        result = work()
        times.append((time.perf_counter() - started, cpu() - used))
    return *map(statistics.median, zip(*times)), result


def cpu():
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def ask(path, query):
    with archive.opened(path) as store:
        found = inquiry.answer(
            query, archive_records.ArchiveRecords(store, store.silent())
        )
        assert not found.doubts, found.doubts
        return list(map(inquiry.describe, found.tenancies))


def queries(path):
    with archive.opened(path) as store:
        (count,) = store.connection.execute("SELECT count(*) FROM journal").fetchone()
        sample = store.at(count // 2)
    print(f"{count} records, {path.stat().st_size / 2**30:.1f} GiB")
    yesterday = certificate.timestamp(time.time() - 86400)
    for option, value, query in (
        ("--server", server := sample["server_uuid"], Query(server=server)),
        ("--serial", serial := sample["serial"], Query(serials=[serial])),
        ("--project", project := sample["project_id"], Query(project=project)),
        ("--since", yesterday, Query(since=yesterday)),
    ):
        seconds, used, rows = timed(lambda query=query: ask(path, query))
        words = [sys.executable, "-c", "from nova_pcicare.cli import main; main.main()"]
        words += ["audit", "--archive", str(path), option, value, "-f", "json"]
        *whole, ran = timed(lambda w=words: subprocess.run(w, capture_output=True))
        assert json.loads(ran.stdout) == rows, ran.stderr
        print(
            f"{option}: {len(rows)} rows in {seconds:.3f} s ({used:.3f} s of CPU); "
            f"the command {whole[0]:.2f} s ({whole[1]:.2f} s of CPU)"
        )


def intake(path, tenancy):
    key, previous, rows = signing.Key.generate(), None, []
    chain = uuid.uuid4().hex
    for index in range(SIGNED_RECORDS):
        entry = tenancy[index % len(tenancy)]
        place = {"chain": chain, "sequence": index + 1, "previous": previous}
        rows.append(signing.sign(entry | place | {"host": chain}, key))
        previous = rows[-1]["id"]
    page = page_of(rows)
    with archive.opened(path) as store:
        _, used, (added, findings) = timed(lambda: receive(store, chain, page), 1)
    assert added == SIGNED_RECORDS, findings
    print(f"collect checks and stores {added / used:.0f} records a CPU second")
    file = io.StringIO("\n".join(text for _, text in page["entries"]))
    keys = {(None, signing.public_key(key))}
    _, used, verdict = timed(
        lambda: verification.verify(files.read_records(file), keys), 1
    )
    print(f"verify checks {verdict.signed / used:.0f} records a CPU second")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=1_000_000)
    parser.add_argument("--keep", type=pathlib.Path, help="Build it here, or reuse it.")
    arguments = parser.parse_args()
    logging.disable()
    with tempfile.TemporaryDirectory() as directory:
        tenancy = real_tenancy(pathlib.Path(directory))
        path = arguments.keep or pathlib.Path(directory, "archive.db")
        if not path.exists():
            build(path, tenancy, arguments.records)
        queries(path)
        intake(path, tenancy)


if __name__ == "__main__":
    main()
