"""Debian's kernel, unpacked, and an initramfs that boots into the host's files."""

import lzma
from pathlib import Path
import re
import shutil
import subprocess
import tempfile

from testbed.lab import backports, debian

KERNEL = backports.TREE if "kernel" in backports.WANTED else debian.CACHE / "kernel"
PACKAGES = ["busybox-static", "kmod", "nvme-cli", "python3", "qemu-system-x86"]
EARLY_MODULES = ["virtio_pci", "virtio_console", "9pnet_virtio", "9p", "overlay"]
HERE = Path(__file__).parent


def install() -> Path:
    """Return the kernel image, fetching it first if need be."""
    debian.install(PACKAGES)
    if backports.WANTED:
        backports.install()
    with debian.exclusive("kernel"):
        if not KERNEL.exists():
            _unpack()
    return next(KERNEL.glob("boot/vmlinuz-*"))


def _unpack() -> None:
    debian.apt_get("update")
    depends = subprocess.check_output(
        ["apt-cache", "depends", "linux-image-amd64"], text=True
    )
    version = re.findall(r"linux-image-(\d\S+)", depends)[0]
    with tempfile.TemporaryDirectory(dir=debian.CACHE) as name:
        scratch = Path(name)
        debian.apt_get("download", f"linux-image-{version}", cwd=scratch)
        tree = scratch / "tree"
        subprocess.run(["dpkg-deb", "-x", *scratch.glob("*.deb"), tree], check=True)
        subprocess.run(["depmod", "-b", tree, version], check=True)
        tree.rename(KERNEL)


def write_initramfs(target: Path) -> None:
    version = next(KERNEL.glob("lib/modules/*")).name
    modprobe = ["modprobe", "-d", str(KERNEL), "-S", version, "--show-depends"]
    plan = subprocess.check_output([*modprobe, "-a", *EARLY_MODULES], text=True)
    modules = dict.fromkeys(re.findall(r"^insmod (\S+)", plan, re.MULTILINE))
    with tempfile.TemporaryDirectory() as name, target.open("wb") as archive:
        tree = Path(name)
        shutil.copy("/bin/busybox", tree)
        shutil.copy(HERE / "guest_agent.py", tree)
        shutil.copy(HERE / "guest_init.sh", tree / "init")
        (tree / "init").chmod(0o755)
        (tree / "kernel-tree").write_text(str(KERNEL))
        for order, module in enumerate(modules):
            image = Path(module).read_bytes()
            unpacked = lzma.decompress(image) if module.endswith(".xz") else image
            (tree / f"{order:02}.ko").write_bytes(unpacked)
        subprocess.run(
            ["busybox", "cpio", "-o", "-H", "newc"],
            input="\n".join(path.name for path in tree.iterdir()).encode(),
            cwd=tree,
            stdout=archive,
            stderr=subprocess.DEVNULL,
            check=True,
        )
