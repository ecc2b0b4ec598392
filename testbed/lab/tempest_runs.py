"""Runs tempest against the lab, from an environment that nova does not share."""

from __future__ import annotations

import functools
from pathlib import Path
import re
import subprocess
import sys

from testbed.lab import cloud, control_plane, debian, layout, settings, software
from testbed.lab.nodes import NODES

VENV = debian.CACHE / "tempest"
#: Tempest's working directory, with its configuration and its log.
HOME = layout.STATE / "tempest"
SERVER_TESTS = r"^tempest\.api\.compute\.(servers\.|admin\.test_(\w*server|migrations))"
_RESULTS = layout.CHECKOUT / ".lab"
_OUTCOME = re.compile(
    r"^\{\d+\} (.+?)(?: \[[\d.]+s\])? \.\.\. (ok|FAILED|SKIPPED)", re.MULTILINE
)


def install() -> None:
    pins = layout.CHECKOUT / "constraints/tempest.txt"
    pip = [VENV / "bin/pip", "--quiet", "--disable-pip-version-check", "install"]
    with debian.exclusive("tempest"):
        subprocess.run(["/usr/bin/python3", "-m", "venv", VENV], check=True)
        subprocess.run([*pip, "--no-deps", "-r", pins], check=True)
        with software.clean_copy(layout.CHECKOUT / "tempest-plugin") as source:
            subprocess.run([*pip, "--no-deps", "--force-reinstall", source], check=True)


def run(pattern: str, extra: settings.Settings, output: Path) -> dict[str, str]:
    """Return "ok", "FAILED" or "SKIPPED" for each test. Call it in the namespace."""
    HOME.mkdir(exist_ok=True)
    conf = HOME / "tempest.conf"
    conf.write_text(settings.render(settings.merge(settings.TEMPEST, extra)))
    command = [VENV / "bin/tempest", "run", "--config-file", conf, "--concurrency=3"]
    path = f"{VENV}/bin:/usr/bin:/bin"
    with output.open("w") as file:
        subprocess.run(
            [*command, "--regex", pattern],
            cwd=HOME,
            env={**layout.ENVIRONMENT, "PATH": path, "PYTHONUNBUFFERED": "1"},
            stdout=file,
            stderr=subprocess.STDOUT,
        )
    return outcomes(output)


def outcomes(output: Path) -> dict[str, str]:
    return dict(_OUTCOME.findall(output.read_text()))


def run_server_tests(pattern: str) -> int:
    """Return 1 if none passes, or if one passes on stock nova and not with us."""
    _RESULTS.mkdir(exist_ok=True)
    stock, ours = (_RESULTS / f"tempest-{each}.txt" for each in ("stock", "plugin"))
    output = stock if cloud.is_stock() else ours
    print(f"Tempest writes its results to {output}.", file=sys.stderr)
    found = list(run(pattern, _for_server_tests(), output).values())
    passed, failed, skipped = map(found.count, ("ok", "FAILED", "SKIPPED"))
    print(f"{passed} passed, {failed} failed, {skipped} skipped")
    if not (stock.exists() and ours.exists()):
        return int(not passed)
    only_on_stock = sorted(_passed(stock) - _passed(ours))
    print(f"{len(only_on_stock)} passed only on stock nova", *only_on_stock, sep="\n")
    return int(bool(only_on_stock) or not passed)


def _passed(output: Path) -> set[str]:
    return {test for test, outcome in outcomes(output).items() if outcome == "ok"}


def _for_server_tests() -> settings.Settings:
    # A snapshot has its image's format, and a raw one is as large as the whole disk.
    disk = layout.STATE / "empty.qcow2"
    control_plane.run("qemu-img", "create", "-f", "qcow2", disk, "1M")
    add_image = functools.partial(cloud.add_image, "tempest", disk.read_bytes())
    return {
        "auth": {"create_isolated_networks": False},
        "service_available": {"cinder": False, "swift": False},
        "validation": {"run_validation": False},
        "compute": {
            "image_ref": add_image(disk_format="qcow2"),
            "image_ref_alt": add_image(disk_format="qcow2"),
            "flavor_ref": "plain",
            "flavor_ref_alt": cloud.PLAIN_LARGE,
            "max_microversion": "latest",
            "min_compute_nodes": sum(each.compute_is_running() for each in NODES),
        },
        "compute-feature-enabled": {
            "resize": True,
            # Guests print nothing, and have no network.
            "console_output": False,
            "interface_attach": False,
            "metadata_service": False,
        },
    }
