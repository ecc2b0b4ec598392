"""Runs in the node, as root: command_server.py DIRECTORY MODULE...

Imports take a minute under emulation. This makes them once, and forks for each
command, which runs as nova's user and, if the request says so, in a container.
"""

import ctypes
import importlib
import json
import os
from pathlib import Path
import pwd
import runpy
import sys
import traceback
from typing import Any
import warnings

PR_CAPBSET_DROP = 24
libc = ctypes.CDLL(None, use_errno=True)


def require(status: int) -> None:
    if status:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def wait_for_child() -> int:
    return os.waitstatus_to_exitcode(os.wait()[1])


def enter_container(init: int, cgroup: str) -> None:
    for kind in ("pid", "mnt"):
        with open(f"/proc/{init}/ns/{kind}") as namespace:
            require(libc.setns(namespace.fileno(), 0))
    # Only a child gets the PID namespace.
    if os.fork():
        os._exit(wait_for_child())
    Path(cgroup, "cgroup.procs").write_text("0")


def execute(home: Path, request: dict[str, Any]) -> None:
    for descriptor, name in ((1, "stdout"), (2, "stderr")):
        with open(home / name, "w") as file:
            os.dup2(file.fileno(), descriptor)
    if request["container"]:
        enter_container(*request["container"])
    for capability in request["without"]:
        require(libc.prctl(PR_CAPBSET_DROP, ctypes.c_ulong(capability), 0, 0, 0))
    nova = pwd.getpwnam("nova")
    os.initgroups(nova.pw_name, nova.pw_gid)
    os.setgid(nova.pw_gid)
    os.setuid(nova.pw_uid)
    os.environ["HOME"] = nova.pw_dir
    sys.argv[:] = request["argv"]
    runpy.run_path(sys.argv[0], run_name="__main__")


def exit_status(home: Path, request: dict[str, Any]) -> int:
    try:
        execute(home, request)
    except SystemExit as end:
        return int(end.code or 0)
    except Exception:
        traceback.print_exc()
        return 1
    finally:
        sys.stdout.flush()
    return 0


def main(directory: str, *modules: str) -> None:
    home = Path(directory)
    warnings.simplefilter("ignore")
    for module in modules:
        importlib.import_module(module)
    while True:
        request = json.loads((home / "requests").read_text())
        if not os.fork():
            os._exit(exit_status(home, request))
        (home / "replies").write_text(str(wait_for_child()))


if __name__ == "__main__":
    main(*sys.argv[1:])
