"""Where the lab keeps its files, and the addresses that it listens on."""

from pathlib import Path
from typing import NamedTuple

from testbed.lab import debian


class Place(NamedTuple):
    """Where a node is on the lab's network."""

    host: str
    ip: str
    mac: str
    tap: str


CHECKOUT = Path(__file__).resolve().parents[2]
VENV = debian.CACHE / "venv"
BIN = VENV / "bin"
STATE = Path("/var/lib/nova-pcicare-lab")
ETC = STATE / "etc"
LOGS = STATE / "logs"
READY = STATE / "ready"

NAMESPACE = "pcicare-lab"
# A documentation range, and the namespace has no route to anywhere else.
CONTROLLER_IP = "198.51.100.1"
NODES = (
    Place("node_1", "198.51.100.2", "52:54:00:00:00:02", "to-node-1"),
    Place("node_2", "198.51.100.3", "52:54:00:00:00:03", "to-node-2"),
)
PASSWORD = "lab"

PORTS = {
    "identity": 5000,
    "image": 9292,
    "network": 9696,
    "placement": 8778,
    "compute": 8774,
}
PATHS = {"identity": "/v3", "compute": "/v2.1"}
URLS = {
    service: f"http://{CONTROLLER_IP}:{port}{PATHS.get(service, '')}"
    for service, port in PORTS.items()
}
TRANSPORT_URL = f"rabbit://lab:{PASSWORD}@{CONTROLLER_IP}:5672/"

# Nothing is inherited, so the caller's proxies and OS_* variables do not apply.
ENVIRONMENT = {
    "PATH": f"{BIN}:/usr/sbin:/usr/bin:/sbin:/bin",
    "HOME": str(STATE),
    "LANG": "C.UTF-8",
}
CREDENTIALS = {
    "OS_AUTH_URL": URLS["identity"],
    "OS_USERNAME": "admin",
    "OS_PASSWORD": PASSWORD,
    "OS_PROJECT_NAME": "admin",
    "OS_USER_DOMAIN_ID": "default",
    "OS_PROJECT_DOMAIN_ID": "default",
    "OS_COMPUTE_API_VERSION": "2.96",
}


def database_url(name: str) -> str:
    return f"mysql+pymysql://root@127.0.0.1/{name}"
