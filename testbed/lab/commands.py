"""Runs our installed commands in a guest, each through a command_server.py."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import metadata
import json
from pathlib import Path
import subprocess

from testbed.lab import container, layout
from testbed.lab.guest import Guest


def run(
    guest: Guest,
    program: str,
    arguments: Sequence[str],
    *,
    check: bool = True,
    without: Sequence[int] = (),
) -> subprocess.CompletedProcess[str]:
    """Run it as nova's user, in the guest's container if it has one.

    ``without`` takes the capabilities of those numbers out of its bounding set.
    """
    home = f"/run/commands/{program}"
    if guest.run(["test", "-p", f"{home}/requests"], check=False).returncode:
        _start_server(guest, home, _slow_imports(program))
    around = container.in_guest(guest)
    init = around.init()
    request = {
        "argv": [str(layout.BIN / program), *arguments],
        "container": init and [init, around.cgroup()],
        "without": list(without),
    }
    return guest.run(
        f"cd {home}; cat > requests; status=$(cat replies); "
        "cat stdout; cat stderr >&2; exit $status",
        stdin=json.dumps(request),
        check=check,
        timeout=900,
    )


def stop_servers(guest: Guest) -> None:
    guest.run("cat /run/commands/*/pid | xargs -r kill; rm -rf /run/commands")


def _slow_imports(program: str) -> list[str]:
    if program == "nova-pcicare-status":
        novas = ["nova.compute.manager", "nova.virt.libvirt.driver"]
        return ["nova_pcicare.cli.status_checks", *novas]
    points = metadata.distribution("nova-pcicare").entry_points
    subcommands = {each.module for each in points if each.group == "nova_pcicare.cli"}
    return ["nova_pcicare.cli.main", *sorted(subcommands)]


def _start_server(guest: Guest, home: str, modules: Sequence[str]) -> None:
    source = Path(__file__).with_name("command_server.py")
    guest.write(f"{home}/server.py", source.read_text())
    guest.run(
        f"mkfifo {home}/requests {home}/replies; PATH={layout.ENVIRONMENT['PATH']} "
        f"setsid python -I {home}/server.py {home} {' '.join(modules)} "
        f">> /var/log/lab/commands.log 2>&1 & echo $! > {home}/pid"
    )
