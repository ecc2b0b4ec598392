"""What operators and other programs may rely on, as one line for each thing."""

import configparser
import importlib
import inspect
import json
import pathlib
import pkgutil
import re
import sys
import tempfile
from unittest import mock

from nova import objects

from nova_pcicare import conf
from nova_pcicare.devices import metrics
from nova_pcicare.hardware import disk_users
from nova_pcicare.pools.host import metrics as pool_metrics
from testbed.model import nvme_world
from testbed.simulator import simulated_drives

ROOT = pathlib.Path(__file__).parents[1]
LIST = ROOT / "tests/unit/public-surface.txt"

_COMMAND_GROUPS = ("nova_pcicare.cli", "openstack.pcicare.v1")
_MODULES = ("cleaners.base", "cleaners.writer_lock", "errors", "scheduler.filters")
_NAMES = (
    "nova.virt.pcicare:IronicDriver",
    "nova.virt.pcicare:LibvirtDriver",
    "nova_pcicare.privsep:context",
)


def listed():
    return {line for line in LIST.read_text().splitlines() if not line.startswith("#")}


def found():
    objects.register_all()
    kinds = _options, _entry_points, _python, _traits, _notifications, _output
    return {line for kind in kinds for line in kind()}


def _options():
    for group, options in conf.list_opts():
        name = getattr(group, "name", group)
        yield from (f"option [{name}] {option.dest}" for option in options)


def _entry_points():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    for group, lines in setup["options.entry_points"].items():
        for name, target in re.findall(r"(\S+) = (\S+)", lines):
            yield f"entry-point {group} {name}"
            if group in _COMMAND_GROUPS:
                yield from _command(name.split("_"), pkgutil.resolve_name(target))


def _command(words, kind):
    parser = kind(mock.Mock(), None).get_parser("")
    # Argparse has no public list. Cliff's own flags are in groups with a title.
    for group in parser._action_groups:
        if "formatter" not in group.title.lower():
            for action in group._group_actions:
                flags = set(action.option_strings) - {"-h", "--help"}
                yield from (f"flag {' '.join(words)} {flag}" for flag in flags)
    for name, columns in vars(sys.modules[kind.__module__]).items():
        if name.endswith("COLUMNS"):
            yield from (f"column {words[0]} {column}" for column in columns)


def _python():
    yield from (f"python {name}" for name in _NAMES if pkgutil.resolve_name(name))
    for short in _MODULES:
        module = importlib.import_module(f"nova_pcicare.{short}")
        for name, value in vars(module).items():
            exported = name in getattr(module, "__all__", ())
            defined = getattr(value, "__module__", None) == module.__name__
            if (exported or defined) and not name.startswith("_"):
                yield f"python {module.__name__}:{name}"
            if defined and inspect.isclass(value):
                members = {*vars(value), *vars(value).get("__annotations__", ())}
                public = (each for each in members if not each.startswith("_"))
                yield from (f"python {module.__name__}:{name}.{m}" for m in public)


def _traits():
    for source in ROOT.glob("nova_pcicare/**/*.py"):
        names = re.findall(r'"(CUSTOM_PCICARE_\w+)"', source.read_text())
        yield from (f"trait {name}" for name in names)


def _notifications():
    module = importlib.import_module("nova_pcicare.devices.hooks.notifications")
    for name, _ in module.NOTIFICATIONS.values():
        yield f"notification pcicare.device.{name}"


def _output():
    """The metrics and the JSON of a host whose drive has been used and erased."""
    yield from (f"metric nova_pcicare_pool_{name}" for name in pool_metrics._GAUGES)
    with (
        tempfile.TemporaryDirectory() as scratch,
        simulated_drives.SimulatedDrives() as bay,
        mock.patch.object(disk_users, "disks", return_value=[]),
    ):
        bay.add("0000:81:00.0", serial="S0", capacity=128 << 10)
        host = nvme_world.NvmeWorld(pathlib.Path(scratch), bay)
        file = pathlib.Path(scratch, "host.prom")
        host.observer = metrics.Metrics(str(file), host.settings)
        host.start()
        host.run()
        host.tenancy(*host.slots.values())
        for name in re.findall(r"^# TYPE (\w+)", file.read_text(), re.MULTILINE):
            if not name.endswith("_created"):
                yield f"metric {name}"
        for command in (
            "device list",
            "device show S0",
            "device history S0",
            "device certificate S0",
            "certificate keys",
        ):
            answer = json.loads(host.command(*command.split(), "-f", "json")[1])
            fields = answer[0] if isinstance(answer, list) else answer
            yield from (f"field {command.removesuffix(' S0')} {f}" for f in fields)
