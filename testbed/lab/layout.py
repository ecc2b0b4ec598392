"""Where the lab keeps its files, and the addresses that it listens on."""

from pathlib import Path

from testbed.lab import debian

CHECKOUT = Path(__file__).resolve().parents[2]
VENV = debian.CACHE / "venv"
BIN = VENV / "bin"
STATE = Path("/var/lib/nova-pcicare-lab")
ETC = STATE / "etc"
LOGS = STATE / "logs"
READY = STATE / "ready"

NAMESPACE = "pcicare-lab"
TAP = "to-node"
# A documentation range, and the namespace has no route to anywhere else.
CONTROLLER_IP = "198.51.100.1"
NODE_IP = "198.51.100.2"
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
