"""Newer releases of QEMU and the kernel, unpacked beside Debian 12's own.

LAB_BACKPORTS chooses them: qemu, kernel, or qemu,kernel. Nothing is added to the
machine's sources.
"""

import os
from pathlib import Path
import re
import subprocess
import tempfile

from testbed.lab import debian

WANTED = set(re.findall(r"[^,\s]+", os.environ.get("LAB_BACKPORTS", "").lower()))
if WANTED - {"qemu", "kernel"}:
    raise SystemExit("LAB_BACKPORTS must be qemu, kernel, or qemu,kernel.")
TREE = debian.CACHE / "backports"
_SUITE = "bookworm-backports"
_QEMU = ["qemu-system-x86", "qemu-system-common", "qemu-system-data", "seabios"]


def install() -> None:
    with debian.exclusive("backports"):
        if not TREE.exists():
            with tempfile.TemporaryDirectory(dir=debian.CACHE) as name:
                _unpack(Path(name))


def qemu() -> list[str]:
    """Return the start of its command line."""
    if "qemu" not in WANTED:
        return ["qemu-system-x86_64"]
    return [
        *("env", f"QEMU_MODULE_DIR={TREE}/usr/lib/x86_64-linux-gnu/qemu"),
        f"{TREE}/usr/bin/qemu-system-x86_64",
        *("-L", f"{TREE}/usr/share/qemu", "-L", f"{TREE}/usr/share/seabios"),
    ]


def _unpack(scratch: Path) -> None:
    debian.apt_get("update")
    ask = ["indextargets", "--format", "$(REPO_URI)", "Release: bookworm"]
    mirror = subprocess.check_output(["apt-get", *ask], text=True).split()[0]
    keys = "[signed-by=/usr/share/keyrings/debian-archive-keyring.gpg]"
    (scratch / "sources.list").write_text(f"deb {keys} {mirror} {_SUITE} main\n")
    (scratch / "lists/partial").mkdir(parents=True)
    places = {
        "Etc::SourceList": scratch / "sources.list",
        "Etc::SourceParts": scratch / "none",
        "State::Lists": scratch / "lists",
        "State::Status": "/dev/null",
        "Cache": scratch,
    }
    apart = [f"-oDir::{name}={path}" for name, path in places.items()]
    debian.apt_get(*apart, "update")
    depends = ["apt-cache", *apart, "depends", "linux-image-amd64"]
    listed = subprocess.check_output(depends, text=True)
    version = re.findall(r"linux-image-(\d\S+)", listed)[0]
    debian.apt_get(*apart, "download", f"linux-image-{version}", *_QEMU, cwd=scratch)
    tree = scratch / "tree"
    for package in scratch.glob("*.deb"):
        subprocess.run(["dpkg-deb", "-x", package, tree], check=True)
    if not (tree / "lib/modules").exists():
        (tree / "lib").mkdir(exist_ok=True)
        (tree / "lib/modules").symlink_to("../usr/lib/modules")
    subprocess.run(["depmod", "-b", tree, version], check=True)
    tree.rename(TREE)
