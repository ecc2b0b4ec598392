"""A container in a guest, made of namespaces alone. See container_setup.sh."""

from __future__ import annotations

from pathlib import Path

from testbed.lab.guest import Guest

METRICS_DIRECTORY = "/var/lib/node-exporter"
#: Its device cgroup, as seen inside.
DEVICE_RULES = "/run/devices/container"
_HOME = "/run/container"


class Container:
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

    def sh(self, line: str, stdin: str = "") -> str:
        return self._guest.run([*self.entry(), "sh", "-ec", line], stdin=stdin).stdout

    def write(self, path: str, text: str) -> None:
        self.sh(f"cat > {path}", stdin=text)
