"""``nova-pcicare-status upgrade check`` and ``uninstall check``"""

import argparse
from collections.abc import Callable
import logging
import sys
from typing import Any

from nova import config, objects
import nova.conf
from oslo_config import cfg
from oslo_messaging.notify import notifier
from oslo_upgradecheck import upgradecheck

from nova_pcicare import conf
from nova_pcicare.conf import features
from nova_pcicare.devices import checks as devices
from nova_pcicare.devices import scheduling_checks
from nova_pcicare.findings import Findings, Skipped, skipped, summarised
from nova_pcicare.images import checks as images
from nova_pcicare.ironic import checks as ironic
from nova_pcicare.pools import checks as pools
from nova_pcicare.services import checks as services

CONF = nova.conf.CONF
UNUSABLE = 255


def _of(part: str, check: Callable[[], Findings]) -> Callable[[object], Any]:
    def if_it_is_on() -> Findings:
        if part in features.enabled(CONF):
            yield from check()
        else:
            yield skipped(f"[pcicare] features does not list {part}")

    return summarised(if_it_is_on)


class _Checks(upgradecheck.UpgradeCommands):  # type: ignore[misc]
    """Its table has the checks that apply to this host, and its JSON has all."""

    _upgrade_checks: Any

    def check(self) -> Any:
        results = {name: check(self) for name, check in self._upgrade_checks}
        left_out = [
            name
            for name, result in results.items()
            if isinstance(result, Skipped) and not CONF.command.json
        ]
        self._upgrade_checks = [
            (name, lambda _, result=result: result)
            for name, result in results.items()
            if name not in left_out
        ]
        worst = super().check()
        if left_out:
            print(f"Not for this host (-f json says why): {', '.join(left_out)}.")
        return worst


class UpgradeChecks(_Checks):
    _upgrade_checks = (
        ("Nova release", summarised(services.nova_release)),
        ("Placement release", _of("devices", scheduling_checks.placement_release)),
        ("Compute driver", summarised(services.compute_driver)),
        ("Image filter", _of("images", images.image_filter)),
        ("Controller hooks", summarised(services.controller_hooks)),
        ("Option names", summarised(services.option_names)),
        ("PCI settings", _of("devices", devices.pci_settings)),
        ("PCI aliases", _of("devices", scheduling_checks.aliases)),
        ("Like devices", _of("devices", scheduling_checks.like_devices)),
        ("Cleaners", _of("devices", devices.cleaners)),
        ("Privileged daemon", _of("devices", devices.privileged_daemon)),
        ("Host access", _of("devices", devices.host_access)),
        ("Drive copies", _of("devices", devices.copies)),
        ("IOMMU", _of("devices", devices.iommu)),
        ("State directory", _of("devices", devices.state_directory)),
        ("Shared storage", _of("pools", pools.own_storage)),
        ("Ironic permissions", _of("ironic", ironic.permissions)),
    )


class UninstallChecks(_Checks):
    display_title = "Uninstall Check Results"
    _upgrade_checks = (
        ("Erases", summarised(devices.running_erases)),
        ("Udev rule", summarised(devices.udev_rule_removed)),
        ("Shared storage", summarised(pools.left_the_pool)),
    )


def register_options() -> None:
    conf.register(CONF)
    CONF.register_opt(scheduling_checks.PLACEMENT_CONFIG)
    # Otherwise registered only by building a notifier, which loads the hooks.
    CONF.register_opts(notifier._notifier_opts, group="oslo_messaging_notifications")


class _Format(argparse.Action):
    """Oslo.upgradecheck reads the choice from ``json``."""

    def __call__(
        self, parser: Any, namespace: Any, value: Any, flag: Any = None
    ) -> None:
        namespace.json = value == "json"


def _add_commands(subparsers: Any) -> None:
    for name, checks in (("upgrade", UpgradeChecks), ("uninstall", UninstallChecks)):
        parser = subparsers.add_parser(name)
        parser.add_argument("check", choices=["check"])
        parser.add_argument("--json", action="store_true", help="Print JSON.")
        parser.add_argument(
            "-f",
            "--format",
            action=_Format,
            dest="json",
            choices=("table", "json"),
            help="With json, the same as --json. Default: table.",
        )
        parser.set_defaults(action_fn=checks().check)


def run() -> int:
    CONF.register_cli_opt(cfg.SubCommandOpt("command", handler=_add_commands))
    CONF.register_cli_opt(scheduling_checks.PLACEMENT_CONFIG)
    register_options()
    logging.getLogger().addHandler(logging.NullHandler())
    found = cfg.find_config_files(project="nova", prog="nova-compute")
    try:
        config.parse_args(sys.argv, found, configure_db=False, init_rpc=False)
    except cfg.Error as error:
        print(
            f"{error}. Give nova's configuration with --config-file.", file=sys.stderr
        )
        return UNUSABLE
    objects.register_all()
    upgradecheck.CONF = CONF
    return int(upgradecheck.run(CONF))
