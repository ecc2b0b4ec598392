"""A one-node Ceph from Debian's packages, in the lab's network namespace."""

import json
import shutil
import uuid

from testbed.lab import control_plane, layout, settings
from testbed.lab.nodes import node
from testbed.lab.processes import Daemon, side_by_side, wait_for

HOME = layout.STATE / "ceph"
CONF = HOME / "ceph.conf"
OSDS = 3
OSD_GB = 40
#: Three replicas, and only the images' metadata.
POOL = "vms"
#: Erasure-coded 2+1, so it holds twice as much on the same drives.
DATA_POOL = "vms-data"
#: On the same OSDs, and with no host.
OTHER_POOL = "other"
USER = "nova"

_NAMES = ["mon", "mgr", *(f"osd{number}" for number in range(OSDS))]
DAEMONS = [Daemon(layout.LOGS, f"ceph-{name}") for name in _NAMES]
_SECRET = "5ec2e700-0000-4000-8000-000000000000"
_MONITOR = f"[v2:{layout.CONTROLLER_IP}:3300,v1:{layout.CONTROLLER_IP}:6789]"

NOVA_SETTINGS: settings.Settings = {
    "libvirt": {
        "images_type": "rbd",
        "images_rbd_pool": POOL,
        "images_rbd_ceph_conf": "/etc/ceph/ceph.conf",
        "rbd_user": USER,
        "rbd_secret_uuid": _SECRET,
        "rbd_connect_timeout": 60,
    }
}


def run(program: str, *arguments: object) -> str:
    return control_plane.run(program, f"--conf={CONF}", *map(str, arguments))


def start() -> None:
    stop()
    shutil.rmtree(HOME, ignore_errors=True)
    HOME.mkdir()
    _configure()
    keyring = HOME / "keyring"
    run("ceph-authtool", "--create-keyring", keyring, "--gen-key", "--name=mon.")
    everything = [
        word for to in ("mon", "mgr", "osd") for word in ("--cap", to, "allow *")
    ]
    run("ceph-authtool", keyring, "--gen-key", "--name=client.admin", *everything)
    run("ceph-mon", "--mkfs", "--id=a", f"--keyring={keyring}")
    _serve("mon", "ceph-mon", "a")
    _authorise("mgr.a", mon="allow profile mgr", osd="allow *")
    _serve("mgr", "ceph-mgr", "a")
    numbers = [int(run("ceph", "osd", "create")) for _ in range(OSDS)]
    side_by_side(*(lambda number=number: _add_osd(number) for number in numbers))
    _add_pools()


def stop() -> None:
    for daemon in reversed(DAEMONS):
        daemon.kill()


def stop_osd() -> None:
    DAEMONS[-1].kill()
    run("ceph", "osd", "down", OSDS - 1)


def start_osd() -> None:
    _serve(f"osd{OSDS - 1}", "ceph-osd", OSDS - 1)


def admit_node() -> None:
    """Give the node a user with the capabilities that Ceph's manual gives nova."""
    pools = ", ".join(f"profile rbd pool={p}" for p in (POOL, DATA_POOL, OTHER_POOL))
    keyring = _authorise(f"client.{USER}", mon="profile rbd", osd=pools, mgr=pools)
    node.guest.write(f"/etc/ceph/ceph.client.{USER}.keyring", keyring)
    node.guest.write("/etc/ceph/ceph.conf", f"[global]\nmon_host = {_MONITOR}\n")
    node.guest.write(
        "/run/secret.xml",
        f"<secret ephemeral='yes'><uuid>{_SECRET}</uuid>"
        f"<usage type='ceph'><name>{USER}</name></usage></secret>",
    )
    key = run("ceph", "auth", "get-key", f"client.{USER}")
    node.guest.run(["virsh", "secret-define", "/run/secret.xml"])
    node.guest.run(["virsh", "secret-set-value", _SECRET, "--base64", key])


def usable_gb(pool: str) -> float:
    answer = json.loads(run("ceph", "df", "--format=json"))
    (stats,) = [each["stats"] for each in answer["pools"] if each["name"] == pool]
    return float(stats["stored"] + stats["max_avail"]) / 2**30


def _configure() -> None:
    options = {
        "fsid": uuid.uuid4(),
        "mon_host": _MONITOR,
        "public_network": f"{layout.CONTROLLER_IP}/24",
        "run_dir": HOME,
        "crash_dir": HOME,
        "log_file": f"{layout.LOGS}/ceph-$name.detail.log",
        "mon_cluster_log_file": f"{layout.LOGS}/ceph-cluster.log",
        "keyring": f"{HOME}/$name/keyring",
        "mon_data": f"{HOME}/$name",
        "mgr_data": f"{HOME}/$name",
        "osd_data": f"{HOME}/$name",
        "mon_data_avail_crit": 1,
        "mgr_initial_modules": "iostat",
        "osd_crush_chooseleaf_type": 0,
        "osd_pool_default_pg_autoscale_mode": "off",
        "bluestore_block_size": OSD_GB * 2**30,
    }
    admin = {"keyring": HOME / "keyring"}
    CONF.write_text(settings.render({"global": options, "client.admin": admin}))


def _authorise(name: str, **capabilities: str) -> str:
    words = [word for pair in capabilities.items() for word in pair]
    keyring = run("ceph", "auth", "get-or-create", name, *words)
    (HOME / name).mkdir()
    (HOME / name / "keyring").write_text(keyring)
    return keyring


def _serve(name: str, program: str, identity: object) -> None:
    command = [program, f"--conf={CONF}", f"--id={identity}", "--foreground"]
    DAEMONS[_NAMES.index(name)].start(command, layout.ENVIRONMENT)


def _add_osd(number: int) -> None:
    profile = "allow profile osd"
    _authorise(f"osd.{number}", mon=profile, mgr=profile, osd="allow *")
    run("ceph-osd", f"--id={number}", "--mkfs", "--no-mon-config")
    _serve(f"osd{number}", "ceph-osd", number)


def _add_pools() -> None:
    for command in (
        "osd erasure-code-profile set lab k=2 m=1 crush-failure-domain=osd",
        f"osd pool create {POOL} 8",
        f"osd pool create {OTHER_POOL} 1",
        f"osd pool create {DATA_POOL} 8 8 erasure lab",
        f"osd pool set {DATA_POOL} allow_ec_overwrites true",
        f"osd pool set {DATA_POOL} min_size 2",
        f"config set client.{USER} rbd_default_data_pool {DATA_POOL}",
    ):
        run("ceph", *command.split())
    run("rbd", "pool", "init", POOL)
    wait_for("Ceph's statistics", lambda: usable_gb(DATA_POOL) > OSD_GB, pause=2)
