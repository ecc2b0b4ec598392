"""A compute node: a guest that runs libvirt and an unprivileged nova-compute."""

from __future__ import annotations

from collections.abc import Sequence
import json
from pathlib import Path
import subprocess
from typing import Any

from testbed.lab import commands, layout, settings, ssh
from testbed.lab.container import in_guest
from testbed.lab.guest import Controller, Guest
from testbed.lab.processes import LabError, wait_for


class Node:
    NOVA_CONF = "/etc/nova/nova.conf"
    PID_FILE = "/run/nova-compute.pid"
    AS_NOVA = "setpriv --reuid=nova --regid=nova --init-groups env HOME=/var/lib/nova"

    def __init__(
        self,
        place: layout.Place,
        controllers: Sequence[Controller],
        own_settings: settings.Settings,
        qemu_args: Sequence[str] = (),
    ) -> None:
        self.host = place.host
        self.home = layout.STATE / place.host
        self._ip = place.ip
        self.logs = layout.LOGS / place.host
        self._log = self.logs / "nova-compute.log"
        self._disk = self.home / "disk.img"
        self._settings = settings.merge(
            settings.NOVA_COMPUTE, {"DEFAULT": {"my_ip": place.ip}}, own_settings
        )
        logs = f"local,path={self.logs},mount_tag=logs,security_model=none"
        self.guest = Guest(
            self.home,
            controllers,
            memory_mib=3072,
            hostname=place.host,
            launcher=(),
            kernel_args=["net.ifnames=0"],
            qemu_args=[
                *("-netdev", f"tap,id=net,ifname={place.tap},script=no,downscript=no"),
                *("-device", f"virtio-net,netdev=net,mac={place.mac},romfile="),
                *("-drive", f"if=virtio,format=raw,file={self._disk}"),
                *("-virtfs", logs),
                *qemu_args,
            ],
        )
        self.container = in_guest(self.guest)

    def boot(self, *, iommu: bool) -> None:
        if not self._disk.exists():
            self.home.mkdir(exist_ok=True)
            self.logs.mkdir(exist_ok=True)
            lazy = "lazy_itable_init=0,assume_storage_prezeroed=1"
            subprocess.run(
                ["mkfs.ext4", "-q", "-E", lazy, self._disk, "20G"],
                check=True,
                capture_output=True,
            )
        self.guest.iommu = iommu
        self.guest.boot()
        script = Path(__file__).with_name("node_setup.sh").read_text()
        self.guest.run(["sh", "-c", script, "node_setup.sh", layout.VENV, self._ip])
        self._install_filters()
        if ssh.KEY.exists():
            ssh.serve(self.guest)
        # Also makes libvirt probe QEMU now, while the control plane is starting.
        wait_for("libvirt", lambda: self._succeeds("virsh capabilities"), pause=1)

    def shut_down(self) -> None:
        self.guest.run("sync")
        self.guest.power_cut()

    def has_iommu(self) -> bool:
        return bool(self.guest.run("ls /sys/class/iommu").stdout)

    def start_compute(self, *extra: settings.Settings) -> None:
        """Start it in the container, if there is one."""
        self.guest.write(self.NOVA_CONF, self._configuration(extra))
        logged = self._log.stat().st_size if self._log.exists() else 0
        (self.home / "log-offset").write_text(str(logged))
        entry, record = "", f"echo $! > {self.PID_FILE}"
        if self.container.init():
            self.container.write(self.NOVA_CONF, self._configuration(extra))
            entry = " ".join(self.container.entry())
            # It is a child of nsenter's, or of podman's monitor.
            find = "pgrep --oldest --euid nova --full bin/nova-compute"
            record = f"until {find} > {self.PID_FILE}; do sleep 0.1; done"
        self.guest.run(
            f"setsid {entry} {self.AS_NOVA} PATH={layout.ENVIRONMENT['PATH']} "
            f"nova-compute --config-file {self.NOVA_CONF} "
            f">> /var/log/lab/{self._log.name} 2>&1 & {record}"
        )

    def compute_log(self) -> str:
        """What nova-compute has logged since it was last started."""
        offset = int((self.home / "log-offset").read_text())
        return self._log.read_bytes()[offset:].decode(errors="replace")

    def compute_is_running(self) -> bool:
        alive = f"kill -0 $(cat {self.PID_FILE})"
        return bool(self.guest.qemu.pid) and self._succeeds(alive)

    def wait_for_compute(self) -> None:
        def serving() -> bool:
            if not self.compute_is_running():
                tail = self.compute_log()[-3000:]
                raise LabError(f"nova-compute has stopped on {self.host}:\n{tail}")
            return "Creating RPC server for service" in self.compute_log()

        wait_for(f"nova-compute on {self.host}", serving, timeout=900, pause=2)

    def stop_compute(self, signal: str = "TERM") -> None:
        self.guest.run(f"kill -s {signal} $(cat {self.PID_FILE})")
        wait_for("nova-compute to end", lambda: not self.compute_is_running(), pause=1)

    def kill_compute_and_children(self) -> None:
        """As systemd would. It leads a session, which its root helpers stay in."""
        self.guest.run(f"pkill --signal KILL --session $(cat {self.PID_FILE})")
        wait_for("nova-compute to end", lambda: not self.compute_is_running(), pause=1)

    def ensure(
        self,
        *extra: settings.Settings,
        iommu: bool | None = None,
        contained: bool = False,
    ) -> None:
        """Have nova-compute serve with these settings, and restart only if need be."""
        if self.guest.qemu.pid and iommu not in (None, self.has_iommu()):
            self.shut_down()
        if not self.guest.qemu.pid:
            self.boot(iommu=iommu is not False)
        if self.compute_is_running():
            running = self.guest.run(["cat", self.NOVA_CONF]).stdout
            same = running == self._configuration(extra)
            if same and contained == bool(self.container.init()):
                return
            self.stop_compute()
        self.container.remove()
        if contained:
            self.container.create()
        self.start_compute(*extra)
        self.wait_for_compute()

    def forget_old_build(self) -> None:
        """Stop what has imported the plugin, and read its files afresh next time."""
        if self.compute_is_running():
            self.stop_compute()
        commands.stop_servers(self.guest)
        self.guest.run("echo 2 > /proc/sys/vm/drop_caches")
        self._install_filters()

    def pcicare(self, *arguments: str) -> str:
        """Run nova-pcicare where nova-compute runs, as nova's user."""
        everything = ["--config-file", self.NOVA_CONF, *arguments]
        return commands.run(self.guest, "nova-pcicare", everything).stdout

    def upgrade_check(self, without: Sequence[int] = ()) -> list[dict[str, Any]]:
        """Run the status check likewise, perhaps without some capabilities."""
        arguments = ["--config-file", self.NOVA_CONF, "upgrade", "check", "--json"]
        result = commands.run(
            self.guest, "nova-pcicare-status", arguments, check=False, without=without
        )
        if not result.stdout:
            raise LabError(f"The status check printed nothing:\n{result.stderr}")
        return list(json.loads(result.stdout)["checks"])

    def _install_filters(self) -> None:
        for path in layout.CHECKOUT.glob("etc/nova/rootwrap.d/*"):
            self.guest.write(f"/etc/nova/rootwrap.d/{path.name}", path.read_text())

    def _configuration(self, extra: tuple[settings.Settings, ...]) -> str:
        return settings.render(settings.merge(self._settings, *extra))

    def _succeeds(self, command: str) -> bool:
        return self.guest.run(command, check=False).returncode == 0
