"""Installs OpenStack and a wheel of this checkout for the lab."""

from collections.abc import Iterator
from concurrent import futures
import contextlib
from pathlib import Path
import shutil
import subprocess
import sys
import tempfile

from testbed.lab import container, debian, guest_kernel
from testbed.lab.layout import BIN, CHECKOUT, VENV

DEBIAN_PACKAGES = [
    *container.PACKAGES,
    *guest_kernel.PACKAGES,
    "e2fsprogs",
    "iproute2",
    "libvirt-clients",
    "libvirt-daemon",
    "libvirt-daemon-driver-qemu",
    "lvm2",
    "mariadb-server",
    "mdadm",
    "openssh-client",
    "openssh-server",
    "procps",
    "python3-libvirt",
    "qemu-utils",
    "rabbitmq-server",
    "sudo",
    "udev",
]
STORAGE_PACKAGES = [
    "ceph-common",
    "ceph-mgr",
    "ceph-mon",
    "ceph-osd",
    "nfs-kernel-server",
    "qemu-block-extra",
]
PINS = CHECKOUT / "constraints/lab.txt"
PIP = [BIN / "pip", "--quiet", "--disable-pip-version-check"]


def install() -> None:
    debian.install(["python3-venv"])
    with debian.exclusive("venv"), futures.ThreadPoolExecutor() as pool:
        system = pool.submit(_install_system)
        _install_openstack()
        install_plugin()
        system.result()
        _link_bindings("libvirt*")


def install_storage() -> None:
    """Ceph and NFS, which only one module needs."""
    debian.install(STORAGE_PACKAGES)
    _link_bindings("rados.*", "rbd.*")


def _install_system() -> None:
    debian.install(DEBIAN_PACKAGES)
    guest_kernel.install()


def _install_openstack() -> None:
    installed = VENV / "installed.txt"
    if installed.exists() and installed.read_text() == PINS.read_text():
        return
    print(f"Installing OpenStack in {VENV}", file=sys.stderr)
    # Debian's Python, because its libvirt binding is built for it.
    subprocess.run(["/usr/bin/python3", "-m", "venv", VENV], check=True)
    subprocess.run(
        [*PIP, "install", "--no-deps", "--no-compile", "-r", PINS], check=True
    )
    # The node is too slow to compile. This is twice as quick as pip, which would
    # also compile the packages' tests.
    compile_all = ["-m", "compileall", "-qq", "-j0", "-x", "/tests/", VENV / "lib"]
    subprocess.run([BIN / "python", "-W", "ignore", *compile_all], check=False)
    shutil.copy(PINS, installed)


@contextlib.contextmanager
def clean_copy(project: Path) -> Iterator[Path]:
    """To build in, because a build leaves files behind that the next would pack."""
    litter = shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__")
    with tempfile.TemporaryDirectory() as scratch:
        yield shutil.copytree(project, Path(scratch, "source"), ignore=litter)


def install_plugin() -> None:
    with clean_copy(CHECKOUT) as source:
        scratch = source.parent
        build = ["wheel", "--no-deps", "--no-build-isolation", "-w", scratch, source]
        subprocess.run([*PIP, *build], check=True)
        (wheel,) = scratch.glob("*.whl")
        subprocess.run(
            [*PIP, "install", "--no-deps", "--force-reinstall", wheel], check=True
        )


def _link_bindings(*patterns: str) -> None:
    (site_packages,) = VENV.glob("lib/python3*/site-packages")
    debians = Path("/usr/lib/python3/dist-packages")
    for module in [found for each in patterns for found in debians.glob(each)]:
        link = site_packages / module.name
        if module.is_file() and not link.exists():
            link.symlink_to(module)
