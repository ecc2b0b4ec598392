"""What a command on a controller costs in a large fleet, over a real RabbitMQ.

The hosts are simulated: each has a real ledger, queue and endpoint, but one thread
answers for all, since 500 RPC servers would take the CPU from the command. Nova's
tables are in SQLite. It needs Debian's rabbitmq-server.
"""

import argparse
import collections
import contextlib
import functools
import json
import logging
import os
import pathlib
import socket
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import threading
import time

import kombu
import tenacity

from nova_pcicare.boundary import messaging
from nova_pcicare.devices.ledger.database import Ledger
from nova_pcicare.devices.operations.host_ledger import HostLedger
from nova_pcicare.devices.operations.table import OPERATIONS
from nova_pcicare.devices.rules import lifecycle
from nova_pcicare.devices.rules.contents import Erased, Tenant
from nova_pcicare.devices.rules.drive import Drive
from nova_pcicare.devices.rules.slot import Slot
from nova_pcicare.devices.rules.states import State
from testbed.model import world

DRIVES, DEAD, RUNS = 16, 5, 5
TABLES = """
CREATE TABLE cell_mappings (id, uuid, name, transport_url, database_connection);
CREATE TABLE host_mappings (cell_id, host);
CREATE TABLE services (host, binary, forced_down, last_seen_up, created_at, deleted,
    topic);
CREATE TABLE compute_nodes (id, host, hypervisor_hostname, hypervisor_type, deleted);
CREATE TABLE pci_devices (compute_node_id);
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextlib.contextmanager
def broker(home):
    port = free_port()
    (home / "rabbitmq.conf").write_text(f"listeners.tcp.1 = 127.0.0.1:{port}\n")
    (home / "plugins").write_text("[].\n")
    environment = os.environ | {
        "HOME": str(home),
        "ERL_EPMD_PORT": str(free_port()),
        "RABBITMQ_NODENAME": "benchmark@localhost",
        "RABBITMQ_DIST_PORT": str(free_port()),
        "RABBITMQ_CONFIG_FILE": str(home / "rabbitmq.conf"),
        "RABBITMQ_ENABLED_PLUGINS_FILE": str(home / "plugins"),
        "RABBITMQ_MNESIA_BASE": str(home),
        "RABBITMQ_LOG_BASE": str(home),
        "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "+sbwt none -start_epmd false "
        "-kernel inet_dist_use_interface {127,0,0,1}",
    }
    with contextlib.ExitStack() as running:
        for command in (
            ["epmd", "-address", "127.0.0.1"],
            ["/usr/lib/rabbitmq/bin/rabbitmq-server"],
        ):
            process = subprocess.Popen(
                command, env=environment, stdout=subprocess.DEVNULL
            )
            running.enter_context(process)
            running.callback(process.terminate)
        retrying = tenacity.retry(
            wait=tenacity.wait_fixed(0.5), stop=tenacity.stop_after_delay(120)
        )
        retrying(socket.create_connection)(("127.0.0.1", port)).close()
        yield f"rabbit://guest:guest@127.0.0.1:{port}/"


def write_controller(home, url, hosts):
    database = home / "nova.sqlite"
    with contextlib.closing(sqlite3.connect(database)) as nova, nova:
        nova.executescript(TABLES)
        cell = url, f"sqlite:///{database}"
        nova.execute("INSERT INTO cell_mappings VALUES (1, 'a', 'cell1', ?, ?)", cell)
        for number, host in enumerate(hosts):
            # Nova has not yet noticed the dead ones, which is the slower case.
            row = "?, 'nova-compute', 0, datetime('now', '1 day'), NULL, 0, 'compute'"
            nova.execute(f"INSERT INTO services VALUES ({row})", (host,))
            row = number, host, host, "QEMU", 0
            nova.execute("INSERT INTO compute_nodes VALUES (?, ?, ?, ?, ?)", row)
            nova.executemany("INSERT INTO pci_devices VALUES (?)", [[number]] * DRIVES)
    (home / "nova.conf").write_text(
        f"[DEFAULT]\ntransport_url = {url}\nstate_path = {home}/none\n"
        f"[api_database]\nconnection = sqlite:///{database}\n"
    )


def make_host(home, name):
    settings = world.make_settings(home, name)
    ledger = Ledger(home, name, settings.history_per_device)
    ledger.create_if_missing()
    with ledger.writing() as tables:
        for slot in range(DRIVES):
            address = f"0000:81:{slot:02x}.0"
            place, serial = Slot(address, offered=True), f"{name}-{slot}"
            drive = Drive(place, State.CLEAN, serial=serial, contents=Erased())
            tenant = Tenant(os.urandom(16).hex())
            tables.put(lifecycle.claimed(drive, tenant) if slot % 4 else drive)
    host = HostLedger(settings, ledger, remote=True)
    operations = {key: functools.partial(run, host) for key, run in OPERATIONS.items()}
    return messaging.Endpoint(operations)


def serve(url, endpoints, ready):
    """Answer for every host whose endpoint is not None, in oslo.messaging's format."""
    connection = kombu.Connection(url.replace("rabbit", "amqp"))
    channel, exchange = connection.channel(), kombu.Exchange("nova", "topic")
    exchange.durable = False
    replies = kombu.Producer(channel)

    def answer(body, message):
        request = json.loads(body["oslo.message"])
        endpoint = endpoints[message.delivery_info["routing_key"].partition(".")[2]]
        reply = {"result": endpoint.request(None, **request["args"]), "failure": None}
        reply |= {"ending": True, "_msg_id": request["_msg_id"]}
        envelope = body | {"oslo.message": json.dumps(reply)}
        replies.publish(envelope, routing_key=request["_reply_q"])

    for host, endpoint in endpoints.items():
        name = f"{messaging.TOPIC}.{host}"
        queue = kombu.Queue(name, exchange, name, durable=False)(channel)
        queue.declare()
        if endpoint:
            kombu.Consumer(channel, [queue], True, callbacks=[answer]).consume()
    ready.set()
    with contextlib.suppress(OSError, *connection.connection_errors):
        while True:
            connection.drain_events()


def measure(home, title, *words):
    command = [pathlib.Path(sys.prefix, "bin/nova-pcicare"), *words]
    command += ["--config-file", home / "nova.conf"]
    times, peak = [], 0
    for _ in range(RUNS):
        began = time.monotonic()
        # Not wait4, which would count the memory of this process at the fork.
        result = subprocess.run(
            ["/usr/bin/time", "-f", "%M", *command], capture_output=True, text=True
        )
        times.append(time.monotonic() - began)
        assert result.returncode == 0, result.stderr
        peak = max(peak, int(result.stderr.split()[-1]))
    print(
        f"{title}: median {statistics.median(times):.2f} s, worst {max(times):.2f} s, "
        f"{peak / 1024:.0f} MiB",
        flush=True,
    )
    return result.stdout


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hosts", type=int, default=500)
    hosts = [f"host{number}" for number in range(parser.parse_args().hosts)]
    with tempfile.TemporaryDirectory() as scratch:
        home = pathlib.Path(scratch)
        with broker(home) as url:
            write_controller(home, url, hosts)
            # The dead are asked last, which delays the list most.
            endpoints = {name: make_host(home, name) for name in hosts[:-DEAD]}
            endpoints |= dict.fromkeys(hosts[-DEAD:])
            ready = threading.Event()
            threading.Thread(target=serve, args=(url, endpoints, ready)).start()
            assert ready.wait(120)

            listed = measure(home, "device list", "device", "list", "-f", "json")
            found = collections.Counter(row["state"] for row in json.loads(listed))
            assert found.pop("host-no-answer") == DEAD, found
            assert found.total() == (len(hosts) - DEAD) * DRIVES, found
            measure(home, "as a table", "device", "list")
            measure(home, "capacity", "capacity")
            measure(home, "hold", "device", "hold", "81:00.0", "--host", "host0")
            measure(home, "clean", "device", "clean", "81:04.0", "--host", "host0")
            measure(home, "pause", "pause", "--host", "host0")


if __name__ == "__main__":
    logging.disable()
    main()
