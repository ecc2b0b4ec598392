"""MariaDB, RabbitMQ and the OpenStack services that run outside the node."""

from __future__ import annotations

from pathlib import Path
import socket
import subprocess

from testbed.lab import api, layout, settings
from testbed.lab.layout import ETC, LOGS, STATE
from testbed.lab.processes import Daemon, LabError, side_by_side, wait_for

DATABASES = [
    "keystone",
    "glance",
    "neutron",
    "placement",
    "nova_api",
    "nova_cell0",
    "nova_cell1",
]
NOVA_CONF = ETC / "nova.conf"
NOVA_SERVICES = ["nova-api", "nova-conductor", "nova-scheduler"]
# Daemon name: (service type, WSGI module)
APIS = {
    "keystone": ("identity", "keystone.wsgi.api"),
    "glance": ("image", "glance.wsgi.api"),
    "neutron": ("network", "neutron.wsgi.api"),
    "placement": ("placement", "placement.wsgi.api"),
    "nova-api": ("compute", "nova.wsgi.osapi_compute"),
}
# Nothing here has to survive a crash of this machine.
MARIADB = [
    "--no-defaults",
    "--user=root",
    f"--datadir={STATE}/mariadb",
    "--innodb-flush-method=nosync",
    "--innodb-flush-log-at-trx-commit=0",
    "--innodb-file-per-table=0",
    "--debug-no-sync",
]


def _gunicorn(service: str, module: str) -> list[str]:
    bind = f"{layout.CONTROLLER_IP}:{layout.PORTS[service]}"
    # A slow node may reuse a connection just as gunicorn closes it for being idle.
    options = ["--threads=8", "--timeout=0", "--keep-alive=0"]
    options.append(f"--config={ETC}/gunicorn.py")
    return ["gunicorn", *options, f"--bind={bind}", f"{module}:application"]


COMMANDS = {
    "mariadb": [
        "mariadbd",
        *MARIADB,
        f"--socket={STATE}/mariadb.sock",
        "--bind-address=127.0.0.1",
        "--skip-grant-tables",
        "--sql-mode=TRADITIONAL",
        "--character-set-server=utf8mb3",
    ],
    "epmd": ["epmd", "-address", "127.0.0.1"],
    "rabbitmq": ["/usr/lib/rabbitmq/bin/rabbitmq-server"],
    **{name: _gunicorn(*served) for name, served in APIS.items()},
    "nova-conductor": ["nova-conductor", f"--config-file={NOVA_CONF}"],
    "nova-scheduler": ["nova-scheduler", f"--config-file={NOVA_CONF}"],
}
ENVIRONMENT = {
    **layout.ENVIRONMENT,
    **{
        f"OS_{project}_CONFIG_DIR": str(ETC)
        for project in ("KEYSTONE", "GLANCE", "NEUTRON", "PLACEMENT", "NOVA")
    },
    "OS_NEUTRON_CONFIG_FILES": "neutron.conf",
    "RABBITMQ_NODENAME": "lab@localhost",
    "RABBITMQ_CONFIG_FILE": f"{ETC}/rabbitmq.conf",
    "RABBITMQ_ENABLED_PLUGINS_FILE": f"{ETC}/rabbitmq-plugins",
    "RABBITMQ_MNESIA_BASE": f"{STATE}/rabbitmq",
    "RABBITMQ_LOG_BASE": str(LOGS),
    # Erlang's schedulers would spin while they wait.
    "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "+S 1 +sbwt none +sbwtdcpu none "
    "+sbwtdio none",
}


def daemon(name: str) -> Daemon:
    return Daemon(LOGS, name)


def start(name: str) -> None:
    # From another directory, so that the wheel is imported and not the checkout.
    daemon(name).start(["env", "-C", STATE, *COMMANDS[name]], ENVIRONMENT)


def wait_for_api(name: str) -> None:
    wait_for(name, lambda: daemon(name).require_running() or api.answers(APIS[name][0]))


def run(*argv: str | Path) -> str:
    result = subprocess.run(
        argv, env=ENVIRONMENT, cwd=STATE, capture_output=True, text=True
    )
    if result.returncode:
        raise LabError(f"{argv} failed:\n{result.stdout}{result.stderr}")
    return result.stdout


def sql(statement: str) -> str:
    client = ["mariadb", "--no-defaults", f"--socket={STATE}/mariadb.sock"]
    return run(*client, "--batch", "--raw", "--skip-column-names", "-e", statement)


def nova_manage(*arguments: str) -> str:
    return run("nova-manage", f"--config-file={NOVA_CONF}", *arguments)


def forget_host(host: str) -> None:
    for service in api.compute("GET", f"/os-services?host={host}")["services"]:
        api.compute("DELETE", f"/os-services/{service['id']}")


def configure_nova(*extra: settings.Settings) -> None:
    """Takes effect in each of NOVA_SERVICES when it is next started."""
    merged = settings.merge(settings.NOVA_CONTROLLER, *extra)
    NOVA_CONF.write_text(settings.render(merged))


def start_core() -> None:
    """Start what nova-compute cannot start without."""
    _write_configuration()
    start("epmd")
    _wait_for_port("epmd", "127.0.0.1", 4369)
    start("rabbitmq")
    _start_mariadb()
    side_by_side(_keystone, _nova_databases, _placement)
    _wait_for_port("rabbitmq", layout.CONTROLLER_IP, 5672)
    start("nova-conductor")


def start_the_rest() -> None:
    start("nova-api")
    start("nova-scheduler")
    _neutron()
    _glance()
    for name in APIS:
        wait_for_api(name)


def _write_configuration() -> None:
    files = {
        "keystone.conf": settings.render(settings.KEYSTONE),
        "glance-api.conf": settings.render(settings.GLANCE),
        "neutron.conf": settings.render(settings.NEUTRON),
        "placement.conf": settings.render(settings.PLACEMENT),
        "api-paste.ini": (layout.VENV / "etc/nova/api-paste.ini").read_text(),
        # The applications parse the command line, which is gunicorn's.
        "gunicorn.py": "import sys\ndef post_fork(_, __): del sys.argv[1:]\n",
        "rabbitmq-plugins": "[].\n",
        "rabbitmq.conf": f"listeners.tcp.1 = {layout.CONTROLLER_IP}:5672\n"
        f"default_user = lab\ndefault_pass = {layout.PASSWORD}\nheartbeat = 0\n"
        "handshake_timeout = 120000\n",
    }
    for name, text in files.items():
        (ETC / name).write_text(text)


def _wait_for_port(name: str, host: str, port: int) -> None:
    def listening() -> bool:
        daemon(name).require_running()
        with socket.socket() as probe:
            return probe.connect_ex((host, port)) == 0

    wait_for(name, listening)


def _start_mariadb() -> None:
    run("mariadb-install-db", *MARIADB, "--skip-test-db")
    start("mariadb")
    _wait_for_port("mariadb", "127.0.0.1", 3306)
    sql("".join(f"CREATE DATABASE {name};" for name in DATABASES))


def _keystone() -> None:
    manage = ["keystone-manage", f"--config-file={ETC}/keystone.conf"]
    run(*manage, "db_sync")
    run(*manage, "fernet_setup", "--keystone-user=root", "--keystone-group=root")
    run(
        *manage,
        "bootstrap",
        f"--bootstrap-password={layout.PASSWORD}",
        f"--bootstrap-public-url={layout.URLS['identity']}",
        f"--bootstrap-internal-url={layout.URLS['identity']}",
    )
    start("keystone")
    wait_for_api("keystone")
    _register_services()


def _register_services() -> None:
    def create(kind: str, **fields: str) -> str:
        return str(api.identity("POST", f"/{kind}s", {kind: fields})[kind]["id"])

    for name, (kind, _) in APIS.items():
        if kind != "identity":
            service = create("service", name=name, type=kind)
            for interface in ("public", "internal"):
                url = layout.URLS[kind]
                create("endpoint", service_id=service, interface=interface, url=url)
    user = create("user", name="service", password=layout.PASSWORD)
    project = api.identity("GET", "/projects?name=admin")["projects"][0]["id"]
    for role in api.identity("GET", "/roles")["roles"]:
        if role["name"] in ("admin", "service"):
            api.identity("PUT", f"/projects/{project}/users/{user}/roles/{role['id']}")


def _nova_databases() -> None:
    nova_manage("api_db", "sync")
    cell0 = layout.database_url("nova_cell0")
    nova_manage("cell_v2", "map_cell0", f"--database_connection={cell0}")
    nova_manage("cell_v2", "create_cell", "--name=cell1")
    nova_manage("db", "sync")


def _placement() -> None:
    run("placement-manage", f"--config-file={ETC}/placement.conf", "db", "sync")
    start("placement")
    wait_for_api("placement")


def _neutron() -> None:
    run("neutron-db-manage", f"--config-file={ETC}/neutron.conf", "upgrade", "heads")
    start("neutron")


def _glance() -> None:
    run("glance-manage", f"--config-file={ETC}/glance-api.conf", "db_sync")
    start("glance")
