"""Somewhere to reschedule to: a stock nova-compute with nova's fake driver.

It runs beside the control plane. Its guests and its network card are made up.
"""

from collections.abc import Iterator
import contextlib
from pathlib import Path

from testbed.lab import card, control_plane, layout, settings
from testbed.lab.nodes import ALIASES
from testbed.lab.processes import wait_for

HOST = "second_host"
DAEMON = control_plane.daemon(HOST)
_HOME = layout.STATE / HOST
_PROGRAM = Path(__file__).with_name("fake_compute.py")
_SETTINGS: settings.Settings = {
    "DEFAULT": {
        "host": HOST,
        "my_ip": layout.CONTROLLER_IP,
        "compute_driver": "fake.DriverWithCard",
        "state_path": _HOME,
        # With so little memory left, it is the scheduler's second choice.
        "reserved_host_memory_mb": 8000,
        "default_log_levels": "nova.service=DEBUG",
    },
    "oslo_concurrency": {"lock_path": _HOME},
    "pci": {
        "report_in_placement": True,
        "device_spec": card.device_spec("0000:01:00.0"),
    },
}


@contextlib.contextmanager
def running() -> Iterator[None]:
    """The cloud forgets it afterwards, so its servers must be gone by then."""
    _HOME.mkdir(exist_ok=True)
    conf = _HOME / "nova.conf"
    conf.write_text(
        settings.render(settings.merge(settings.NOVA_EVERYWHERE, ALIASES, _SETTINGS))
    )
    DAEMON.log.unlink(missing_ok=True)
    command = ["python", "-P", _PROGRAM, f"--config-file={conf}"]
    DAEMON.start(["env", "-C", _HOME, *command], layout.ENVIRONMENT)
    try:
        wait_for(HOST, _serving)
        control_plane.nova_manage("cell_v2", "discover_hosts")
        yield
    finally:
        DAEMON.kill()
        control_plane.forget_host(HOST)
        (_HOME / "compute_id").unlink(missing_ok=True)


def _serving() -> bool:
    DAEMON.require_running()
    return "Creating RPC server for service" in DAEMON.log.read_text()
