"""Brings the whole cloud up and down."""

from functools import partial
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
    second_host,
    settings,
    ssh,
)
from testbed.lab.layout import ETC, LOGS, NAMESPACE, STATE
from testbed.lab.nodes import ALIASES, DRIVES, NODES, node, second_node
from testbed.lab.processes import Daemon, side_by_side

IMAGE = "blank"
BOTH_DRIVES = "both-drives"
#: These two have more memory than the other flavors.
PLAIN_LARGE, DRIVE_LARGE = "plain-large", "drive-a-large"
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
        # Without an address of its own, it would change as nodes come and go.
        "link add name switch address 52:54:00:00:00:01 up type bridge",
        f"address add {layout.CONTROLLER_IP}/24 dev switch",
        *(f"tuntap add {place.tap} mode tap" for place in layout.NODES),
        *(f"link set {place.tap} master switch up" for place in layout.NODES),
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
    plugin = _plugin_settings(stock=stock)
    control_plane.configure_nova(ALIASES, plugin)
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


def add_second_node() -> None:
    """Have it serve, with the plugin on unless the cloud is stock."""
    ssh.make_key()
    ssh.serve(node.guest)
    second_node.ensure(_plugin_settings(stock=is_stock()))
    control_plane.nova_manage("cell_v2", "discover_hosts")


def remove_second_node() -> None:
    """The cloud forgets it, so its servers must be gone by then."""
    second_node.guest.power_cut()
    control_plane.forget_host(second_node.host)
    shutil.rmtree(second_node.home)


def is_stock() -> bool:
    return "pcicare" not in settings.parse(control_plane.NOVA_CONF.read_text())


def restart_nova() -> None:
    """On the controller and each running node, with the build that is installed."""
    plugin = _plugin_settings(stock=is_stock())

    def on_controller() -> None:
        control_plane.configure_nova(ALIASES, plugin)
        for name in control_plane.NOVA_SERVICES:
            control_plane.daemon(name).kill()
            control_plane.start(name)
        control_plane.wait_for_api("nova-api")

    running = [each for each in NODES if each.guest.qemu.pid]
    side_by_side(*(each.forget_old_build for each in running))
    side_by_side(on_controller, *(partial(each.ensure, plugin) for each in running))


def stop() -> None:
    """Logs and drives stay until the next start."""
    layout.READY.unlink(missing_ok=True)
    optional = [second_node.guest.qemu, *ceph.DAEMONS, second_host.DAEMON]
    for daemon in [*reversed(daemons()), *optional]:
        daemon.kill()
    if shutil.which("ip"):
        subprocess.run(["ip", "netns", "delete", NAMESPACE], capture_output=True)


def add_image(name: str, data: bytes = bytes(2**20), **properties: str) -> str:
    fields = {
        "name": name,
        "visibility": "public",
        "disk_format": "raw",
        "container_format": "bare",
        # Guests are halted, so nova would wait a minute for each to shut down.
        "os_shutdown_timeout": "0",
    }
    image = api.image("POST", "/v2/images", {**fields, **properties})
    api.image("PUT", f"/v2/images/{image['id']}/file", data)
    return str(image["id"])


def _plugin_settings(*, stock: bool) -> settings.Settings:
    return {} if stock else devstack.plugin_settings()


def _add_image_and_flavors() -> None:
    add_image(IMAGE)
    aliases = {name: [name] for name in (card.FLAVOR, *DRIVES)}
    aliases[BOTH_DRIVES] = list(DRIVES)
    aliases[DRIVE_LARGE] = ["drive-a"]
    for name in ("plain", PLAIN_LARGE, *aliases):
        ram = 128 if name in (PLAIN_LARGE, DRIVE_LARGE) else 64
        flavor = {"id": name, "name": name, "ram": ram, "vcpus": 1, "disk": 1}
        api.compute("POST", "/flavors", {"flavor": flavor})
    for name, wanted in aliases.items():
        one_of_each = ",".join(f"{alias}:1" for alias in wanted)
        specs = {"extra_specs": {"pci_passthrough:alias": one_of_each}}
        api.compute("POST", f"/flavors/{name}/os-extra_specs", specs)
