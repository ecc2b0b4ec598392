"""A container in a guest: of namespaces alone, or podman's if LAB_ENGINE says so."""

from __future__ import annotations

import os
from pathlib import Path

from testbed.lab.guest import Guest

METRICS_DIRECTORY = "/var/lib/node-exporter"
#: Its device cgroup, as seen inside.
DEVICE_RULES = "/run/devices/container"
ENGINE = os.environ.get("LAB_ENGINE", "")
if ENGINE not in ("", "podman"):
    raise SystemExit("LAB_ENGINE must be podman, or empty.")
PACKAGES = ["crun", "podman"] if ENGINE else []
_HOME = "/run/container"


class Container:
    """See container_setup.sh."""

    def __init__(self, guest: Guest) -> None:
        self._guest = guest

    def init(self) -> int | None:
        """Return the guest's number for its first process, if it exists."""
        found = self._guest.run(["cat", f"{_HOME}/pid"], check=False).stdout
        return int(found) if found else None

    def create(self) -> None:
        self._guest.write(
            f"{_HOME}/setup.sh",
            Path(__file__).with_name("container_setup.sh").read_text(),
        )
        self._guest.run(
            f"install -d -o nova {METRICS_DIRECTORY}; cd {_HOME}; mkfifo ready; "
            "setsid unshare --mount --pid --fork "
            f"sh setup.sh {METRICS_DIRECTORY} > ready & "
            "read -r word < ready && pgrep -P $! > pid"
        )

    def remove(self) -> None:
        """The kernel kills whatever runs in it."""
        if init := self.init():
            self._guest.run(
                f"kill -s KILL {init}; while test -e /proc/{init}; do sleep 0.1; done"
            )
        self._guest.run(["rm", "-rf", _HOME])

    def entry(self) -> list[str]:
        """Return the start of a command line that runs in it, as root."""
        return ["nsenter", f"--target={self.init()}", "--mount", "--pid", "/run/join"]

    def cgroup(self) -> str:
        """Return the directory of its cgroup, as seen inside."""
        return DEVICE_RULES

    def sh(self, line: str, stdin: str = "") -> str:
        return self._guest.run([*self.entry(), "sh", "-ec", line], stdin=stdin).stdout

    def write(self, path: str, text: str) -> None:
        self.sh(f"cat > {path}", stdin=text)


class PodmanContainer(Container):
    """See podman_setup.sh."""

    def create(self) -> None:
        script = Path(__file__).with_name("podman_setup.sh").read_text()
        arguments = [_HOME, METRICS_DIRECTORY]
        self._guest.run(
            ["sh", "-c", script, "podman_setup.sh", *arguments], timeout=600
        )

    def remove(self) -> None:
        if self.init():
            self._guest.run("podman rm --force --time 0 nova_compute", timeout=600)
            self._guest.run(["umount", "--recursive", f"{_HOME}/layers"])
        self._guest.run(["rm", "-rf", _HOME])

    def entry(self) -> list[str]:
        return ["podman", "exec", "--interactive", "nova_compute"]

    def cgroup(self) -> str:
        line = self._guest.run(["grep", "^0::", f"/proc/{self.init()}/cgroup"]).stdout
        return f"/sys/fs/cgroup{line.strip().removeprefix('0::')}"


def in_guest(guest: Guest) -> Container:
    return PodmanContainer(guest) if ENGINE else Container(guest)
