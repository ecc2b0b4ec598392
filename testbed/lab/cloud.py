"""Brings the whole cloud up and down."""

import shutil
import subprocess
import sys
import time

from testbed.lab import (
    api,
    card,
    ceph,
    control_plane,
    devstack,
    layout,
    node,
    second_host,
)
from testbed.lab.layout import ETC, LOGS, NAMESPACE, STATE
from testbed.lab.processes import Daemon, side_by_side

IMAGE = "blank"
BOTH_DRIVES = "both-drives"
OPENRC = STATE / "openrc"
IN_NAMESPACE = ["ip", "netns", "exec", NAMESPACE]


def daemons() -> list[Daemon]:
    return [*map(control_plane.daemon, control_plane.COMMANDS), node.guest.qemu]


def is_up() -> bool:
    return layout.READY.exists() and any(daemon.pid for daemon in daemons())


def create_namespace() -> None:
    subprocess.run(["ip", "netns", "add", NAMESPACE], check=True)
    for command in (
        "link set lo up",
        f"tuntap add {layout.TAP} mode tap",
        f"address add {layout.CONTROLLER_IP}/24 dev {layout.TAP}",
        f"link set {layout.TAP} up",
    ):
        subprocess.run(["ip", "-n", NAMESPACE, *command.split()], check=True)


def start(*, stock: bool, iommu: bool) -> None:
    """Start from nothing. The caller is in the namespace."""
    started = time.monotonic()

    def done(step: str) -> None:
        print(f"{time.monotonic() - started:4.0f} s  {step}", file=sys.stderr)

    shutil.rmtree(STATE, ignore_errors=True)
    STATE.mkdir(mode=0o700)
    ETC.mkdir()
    LOGS.mkdir()
    plugin = {} if stock else devstack.plugin_settings()
    control_plane.configure_nova(node.ALIASES, plugin)
    side_by_side(control_plane.start_core, lambda: node.boot(iommu=iommu))
    done("keystone, placement and the node have started")
    node.start_compute(plugin)
    control_plane.start_the_rest()
    _add_image_and_flavors()
    done("every API answers")
    node.wait_for_compute()
    control_plane.nova_manage("cell_v2", "discover_hosts")
    done("nova-compute is serving")
    exports = [f"export {name}={value}\n" for name, value in layout.CREDENTIALS.items()]
    OPENRC.write_text(
        "".join(exports) + f"export PATH={layout.BIN}:$PATH no_proxy='*'\n"
    )
    layout.READY.touch()


def stop() -> None:
    """Logs and drives stay until the next start."""
    layout.READY.unlink(missing_ok=True)
    for daemon in [*reversed(daemons()), *ceph.DAEMONS, second_host.DAEMON]:
        daemon.kill()
    if shutil.which("ip"):
        subprocess.run(["ip", "netns", "delete", NAMESPACE], capture_output=True)


def add_image(name: str, **properties: str) -> str:
    formats = {"disk_format": "raw", "container_format": "bare"}
    image = api.image("POST", "/v2/images", {"name": name, **formats, **properties})
    api.image("PUT", f"/v2/images/{image['id']}/file", bytes(2**20))
    return str(image["id"])


def _add_image_and_flavors() -> None:
    add_image(IMAGE)
    aliases = {name: [name] for name in (card.FLAVOR, *node.DRIVES)}
    aliases[BOTH_DRIVES] = list(node.DRIVES)
    for name in ("plain", *aliases):
        flavor = {"id": name, "name": name, "ram": 64, "vcpus": 1, "disk": 1}
        api.compute("POST", "/flavors", {"flavor": flavor})
    for name, wanted in aliases.items():
        one_of_each = ",".join(f"{alias}:1" for alias in wanted)
        specs = {"extra_specs": {"pci_passthrough:alias": one_of_each}}
        api.compute("POST", f"/flavors/{name}/os-extra_specs", specs)
