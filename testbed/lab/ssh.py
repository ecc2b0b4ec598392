"""Lets nova's user log in to the other node, as nova's cold migration needs."""

from pathlib import Path
import subprocess

from testbed.lab import layout
from testbed.lab.guest import Guest

#: The user's key and each node's host key. Nodes serve SSH only once it exists.
KEY = layout.ETC / "ssh-key"


def make_key() -> None:
    if not KEY.exists():
        keygen = ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "lab"]
        subprocess.run([*keygen, "-f", KEY], check=True)


def serve(guest: Guest) -> None:
    script = Path(__file__).with_name("ssh_setup.sh").read_text()
    guest.run(["sh", "-c", script], stdin=KEY.read_text())
