"""Real Ironic on loopback, one for each test process, and its operator's verbs."""

import atexit
import contextlib
import functools
import os
import pathlib
import shutil
import signal
import socket
import sqlite3
import subprocess
import tempfile
import time
import uuid

import psutil
import requests

HERE = pathlib.Path(__file__).parent
PYTHON = HERE.parents[2] / ".venv-ironic/bin/python"
PATIENCE = 90
SETTINGS = """
[DEFAULT]
host = conductor
auth_strategy = noauth
rpc_transport = none
state_path = {home}
enabled_hardware_types = fake-hardware
enabled_bios_interfaces = no-bios
enabled_boot_interfaces = fake
enabled_deploy_interfaces = fake
enabled_firmware_interfaces = no-firmware
enabled_inspect_interfaces = no-inspect
enabled_management_interfaces = fake
enabled_network_interfaces = noop
enabled_power_interfaces = fake
enabled_raid_interfaces = no-raid
enabled_storage_interfaces = noop
enabled_vendor_interfaces = no-vendor
[api]
host_ip = 127.0.0.1
port = {port}
[conductor]
sync_power_state_interval = 0
node_locked_retry_attempts = 1
node_history = false
[database]
connection = sqlite:///{home}/ironic.db
sqlite_synchronous = false
[dhcp]
dhcp_provider = none
[nova]
send_power_notifications = false
[oslo_concurrency]
lock_path = {home}
"""


def wait_until(condition, what):
    deadline, pause = time.monotonic() + PATIENCE, 0.02
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"Timed out waiting for {what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.25)
    return result


@functools.cache
def shared():
    # Here PYTHON is stestr's, and under tox -e cover it is no interpreter.
    subprocess.run(["env", "-u", "PYTHON", HERE / "install"], check=True)
    ironic = Ironic()
    atexit.register(ironic.remove)
    ironic.start()
    return ironic


class Ironic:
    def __init__(self):
        self.home = pathlib.Path(tempfile.mkdtemp(prefix="ironic-"))
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self.url = f"http://127.0.0.1:{port}"
        settings = SETTINGS.format(home=self.home, port=port)
        (self.home / "ironic.conf").write_text(settings)
        self.process = None
        #: Fields that each new node gets, such as its owner.
        self.given = {}

    # The process

    def start(self):
        with open(self.home / "log", "w") as log:
            self.process = subprocess.Popen(
                [PYTHON, "-I", HERE / "ironic_main.py", "--config-file", "ironic.conf"],
                cwd=self.home,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        wait_until(self._serving, "Ironic to start")

    def _serving(self):
        log = (self.home / "log").read_text()
        # Ironic's supervisor would restart a failing worker for ever.
        if self.process.poll() is not None or "exited with status" in log:
            raise AssertionError(f"Ironic does not start: {log[-4000:]}")
        with contextlib.suppress(requests.RequestException):
            return self.call("GET", "drivers")["drivers"]

    def kill(self):
        if self.process:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.stdin.close()
            self.process.wait()
            self.process = None

    def cpu_seconds(self):
        parent = psutil.Process(self.process.pid)
        family = [parent, *parent.children(recursive=True)]
        return sum(sum(each.cpu_times()[:2]) for each in family)

    def remove(self):
        self.kill()
        shutil.rmtree(self.home)

    def call(self, method, path, body=None, version="1.82"):
        with requests.Session() as session:
            session.trust_env = False
            response = session.request(
                method,
                f"{self.url}/v1/{path}",
                json=body,
                headers={"X-OpenStack-Ironic-API-Version": version},
                timeout=PATIENCE,
            )
        if not response.ok:
            raise requests.HTTPError(response.text, response=response)
        return response.json() if response.content else None

    @contextlib.contextmanager
    def _database(self):
        path = self.home / "ironic.db"
        with contextlib.closing(sqlite3.connect(path, timeout=30)) as db, db:
            yield db

    def reset(self):
        """Forget every node, whatever state a test left it in."""
        for gate in self.home.glob("*-*-*-*-*.*"):
            gate.unlink()
        if not self.process:
            self.start()
        listing = "nodes?fields=reservation"
        wait_until(
            lambda: (
                not any(n["reservation"] for n in self.call("GET", listing)["nodes"])
            ),
            "Ironic to finish its work",
        )
        with self._database() as db:
            db.execute("DELETE FROM volume_targets")
            db.execute("DELETE FROM node_traits")
            db.execute("DELETE FROM nodes")

    # Nodes

    def enrol(self, count, **fields):
        """Add available nodes: the first as an operator would, the rest as copies."""
        properties = {"cpu_arch": "x86_64"}
        body = {"driver": "fake-hardware", "resource_class": "metal"}
        first = self.call("POST", "nodes", body | {"properties": properties} | fields)
        first = first["uuid"]
        if self.given:
            self.set(first, **self.given)
        self.provision(first, "manage", "manageable")
        self.call("PUT", f"nodes/{first}/states/power", {"target": "power off"})
        self.wait_for(first, "manageable")
        self.provision(first, "provide", "available")
        copies = [str(uuid.uuid4()) for _ in range(count - 1)]
        with self._database() as db:
            names = [column[1] for column in db.execute("PRAGMA table_info(nodes)")]
            rest = ", ".join(f'"{n}"' for n in names if n not in ("id", "uuid"))
            db.executemany(
                f"INSERT INTO nodes (uuid, {rest}) "
                f"SELECT ?, {rest} FROM nodes WHERE uuid = ?",
                [(copy, first) for copy in copies],
            )
        return [first, *copies]

    def regroup(self, group, *nodes):
        """Not through the API, which would want a conductor for the group."""
        with self._database() as db:
            db.executemany(
                "UPDATE nodes SET conductor_group = ? WHERE uuid = ?",
                [(group, node) for node in nodes],
            )

    def stamp(self, when, *nodes):
        """Set ``updated_at``, as another database or conductor would have."""
        text = when and when.strftime("%Y-%m-%d %H:%M:%S.%f")
        with self._database() as db:
            db.executemany(
                "UPDATE nodes SET updated_at = ? WHERE uuid = ?",
                [(text, node) for node in nodes],
            )

    def show(self, node):
        return self.call("GET", f"nodes/{node}")

    def set(self, node, **fields):
        patch = [
            {"op": "remove", "path": f"/{name}"}
            if value is None
            else {"op": "add", "path": f"/{name}", "value": value}
            for name, value in fields.items()
        ]
        self.call("PATCH", f"nodes/{node}", patch)

    def set_traits(self, node, *traits):
        self.call("PUT", f"nodes/{node}/traits", {"traits": traits})

    def maintain(self, node, on=True):
        body = {"reason": "a secret of the operator's"} if on else None
        self.call("PUT" if on else "DELETE", f"nodes/{node}/maintenance", body)

    def delete(self, node):
        self.maintain(node)
        self.call("DELETE", f"nodes/{node}")

    def provision(self, node, verb, expect):
        self.call("PUT", f"nodes/{node}/states/provision", {"target": verb})
        self.wait_for(node, expect)

    def wait_for(self, node, state):
        def reached():
            found = self.call("GET", f"nodes/{node}?fields=provision_state,reservation")
            # A conductor holds the lock for as long as it cleans.
            idle = state == "cleaning" or not found["reservation"]
            return found["provision_state"] == state and idle

        wait_until(reached, f"node {node} to be {state}")

    # The hardware

    def gate(self, node, name):
        return self.home / f"{node}.{name}"

    def stall_cleaning(self, *nodes):
        for node in nodes:
            self.gate(node, "cleaning").touch()

    def start_cleaning(self, node):
        self.stall_cleaning(node)
        self.provision(node, "manage", "manageable")
        self.provision(node, "provide", "cleaning")

    def finish_cleaning(self, node):
        self.gate(node, "cleaning").unlink()
        self.wait_for(node, "available")

    def lock(self, node):
        """Have the conductor hold the node's lock, as behind a slow BMC."""
        self.gate(node, "power").touch()
        self.call("PUT", f"nodes/{node}/states/power", {"target": "power off"})

    def unlock(self, node):
        self.gate(node, "power").unlink()
        wait_until(lambda: not self.show(node)["reservation"], "the lock to go")
