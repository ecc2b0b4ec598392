"""The compute node: a guest that runs libvirt and an unprivileged nova-compute."""

from __future__ import annotations

from collections.abc import Sequence
import json
from pathlib import Path
import subprocess
from typing import Any

from testbed.lab import card, commands, layout, settings
from testbed.lab.container import in_guest
from testbed.lab.guest import Controller, Guest, Namespace
from testbed.lab.layout import LOGS, STATE
from testbed.lab.processes import LabError, wait_for

HOST = "node_1"
HOME = STATE / "node"
LOG = LOGS / "nova-compute.log"
NOVA_CONF = "/etc/nova/nova.conf"
PID_FILE = "/run/nova-compute.pid"
AS_NOVA = "setpriv --reuid=nova --regid=nova --init-groups env HOME=/var/lib/nova"

# Each one-time-use drive has a resource class, an alias and a flavor of its name,
# so that a test can choose which one its server gets.
DRIVES = {
    name: Controller(name.upper(), [Namespace(32), Namespace(32)], subsystem=name)
    for name in ("drive-a", "drive-b")
}
BYSTANDER = Controller("BYSTANDER")

guest = Guest(
    HOME,
    [*DRIVES.values(), BYSTANDER],
    memory_mib=3072,
    hostname=HOST,
    launcher=(),
    kernel_args=["net.ifnames=0"],
    qemu_args=[
        *("-netdev", f"tap,id=net,ifname={layout.TAP},script=no,downscript=no"),
        *("-device", "virtio-net,netdev=net,romfile="),
        *("-drive", f"if=virtio,format=raw,file={HOME}/disk.img"),
        *("-virtfs", f"local,path={LOGS},mount_tag=logs,security_model=none"),
        *card.QEMU_ARGUMENTS,
    ],
)
container = in_guest(guest)


def _resource_class(name: str) -> str:
    return "CUSTOM_" + name.upper().replace("-", "_")


ALIASES: settings.Settings = {
    "pci": {
        "alias": [
            *(
                json.dumps({"name": name, "resource_class": _resource_class(name)})
                for name in DRIVES
            ),
            card.ALIAS,
        ]
    }
}
DEVICE_SPECS: settings.Settings = {
    "pci": {
        "device_spec": [
            json.dumps(
                {
                    "address": guest.address(drive),
                    "resource_class": _resource_class(name),
                    "one_time_use": "yes",
                }
            )
            for name, drive in DRIVES.items()
        ]
    }
}


def boot(*, iommu: bool) -> None:
    disk = HOME / "disk.img"
    if not disk.exists():
        HOME.mkdir(parents=True, exist_ok=True)
        lazy = "lazy_itable_init=0,assume_storage_prezeroed=1"
        subprocess.run(
            ["mkfs.ext4", "-q", "-E", lazy, disk, "20G"],
            check=True,
            capture_output=True,
        )
    guest.iommu = iommu
    guest.boot()
    script = Path(__file__).with_name("node_setup.sh").read_text()
    guest.run(["sh", "-c", script, "node_setup.sh", layout.VENV, layout.NODE_IP])
    for filters in layout.CHECKOUT.glob("etc/nova/rootwrap.d/*"):
        guest.write(f"/etc/nova/rootwrap.d/{filters.name}", filters.read_text())
    # Also makes libvirt probe QEMU now, while the control plane is starting.
    wait_for("libvirt", lambda: _succeeds("virsh capabilities"), pause=1)


def shut_down() -> None:
    guest.run("sync")
    guest.power_cut()


def has_iommu() -> bool:
    return bool(guest.run("ls /sys/class/iommu").stdout)


def _configuration(extra: tuple[settings.Settings, ...]) -> str:
    layers = (settings.NOVA_COMPUTE, ALIASES, DEVICE_SPECS, *extra)
    return settings.render(settings.merge(*layers))


def start_compute(*extra: settings.Settings) -> None:
    """Start it in the container, if there is one."""
    guest.write(NOVA_CONF, _configuration(extra))
    (HOME / "log-offset").write_text(str(LOG.stat().st_size if LOG.exists() else 0))
    entry, record = "", f"echo $! > {PID_FILE}"
    if container.init():
        container.write(NOVA_CONF, _configuration(extra))
        entry = " ".join(container.entry())
        # It is a child of nsenter's, or of podman's monitor.
        find = "pgrep --oldest --euid nova --full bin/nova-compute"
        record = f"until {find} > {PID_FILE}; do sleep 0.1; done"
    guest.run(
        f"setsid {entry} {AS_NOVA} PATH={layout.ENVIRONMENT['PATH']} "
        f"nova-compute --config-file {NOVA_CONF} "
        f">> /var/log/lab/{LOG.name} 2>&1 & {record}"
    )


def compute_log() -> str:
    """What nova-compute has logged since it was last started."""
    offset = int((HOME / "log-offset").read_text())
    return LOG.read_bytes()[offset:].decode(errors="replace")


def compute_is_running() -> bool:
    return bool(guest.qemu.pid) and _succeeds(f"kill -0 $(cat {PID_FILE})")


def wait_for_compute() -> None:
    def serving() -> bool:
        if not compute_is_running():
            raise LabError(f"nova-compute has stopped:\n{compute_log()[-3000:]}")
        return "Creating RPC server for service" in compute_log()

    wait_for("nova-compute", serving, timeout=900, pause=2)


def stop_compute(signal: str = "TERM") -> None:
    guest.run(f"kill -s {signal} $(cat {PID_FILE})")
    wait_for("nova-compute to end", lambda: not compute_is_running(), pause=1)


def ensure(
    *extra: settings.Settings, iommu: bool | None = None, contained: bool = False
) -> None:
    """Have nova-compute serve with these settings, restarting no more than needed."""
    if guest.qemu.pid and iommu not in (None, has_iommu()):
        shut_down()
    if not guest.qemu.pid:
        boot(iommu=iommu is not False)
    if compute_is_running():
        same = guest.run(["cat", NOVA_CONF]).stdout == _configuration(extra)
        if same and contained == bool(container.init()):
            return
        stop_compute()
    container.remove()
    if contained:
        container.create()
    start_compute(*extra)
    wait_for_compute()


def pcicare(*arguments: str) -> str:
    """Run nova-pcicare where nova-compute runs, as nova's user."""
    everything = ["--config-file", NOVA_CONF, *arguments]
    return commands.run(guest, "nova-pcicare", everything).stdout


def upgrade_check(without: Sequence[int] = ()) -> list[dict[str, Any]]:
    """Run the status check likewise, perhaps without some capabilities."""
    arguments = ["--config-file", NOVA_CONF, "upgrade", "check", "--json"]
    result = commands.run(
        guest, "nova-pcicare-status", arguments, check=False, without=without
    )
    if not result.stdout:
        raise LabError(f"The status check printed nothing:\n{result.stderr}")
    return list(json.loads(result.stdout)["checks"])


def _succeeds(command: str) -> bool:
    return guest.run(command, check=False).returncode == 0
