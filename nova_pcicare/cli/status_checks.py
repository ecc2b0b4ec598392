"""``nova-pcicare-status upgrade check`` and ``uninstall check``"""

import logging
import sys
from typing import Any

from nova import config, objects
import nova.conf
from oslo_config import cfg
from oslo_messaging.notify import notifier
from oslo_upgradecheck import upgradecheck

from nova_pcicare import conf
from nova_pcicare.cli import service_checks
from nova_pcicare.devices import checks
from nova_pcicare.findings import summarised
from nova_pcicare.pools import checks

CONF = nova.conf.CONF
UNUSABLE = 255


class UpgradeChecks(upgradecheck.UpgradeCommands):  # type: ignore[misc]
    _upgrade_checks = (
        ("Nova release", summarised(service_checks.nova_release)),
        ("Placement release", summarised(service_checks.placement_release)),
        ("Compute driver", summarised(service_checks.compute_driver)),
        ("Image filter", summarised(service_checks.image_filter)),
        ("Controller hooks", summarised(service_checks.controller_hooks)),
        ("Option names", summarised(checks.option_names)),
        ("PCI settings", summarised(checks.pci_settings)),
        ("Cleaners", summarised(checks.cleaners)),
        ("Privileged daemon", summarised(checks.privileged_daemon)),
        ("IOMMU", summarised(checks.iommu)),
        ("State directory", summarised(checks.state_directory)),
        ("Shared storage", summarised(checks.own_storage)),
    )


class UninstallChecks(upgradecheck.UpgradeCommands):  # type: ignore[misc]
    display_title = "Uninstall Check Results"
    _upgrade_checks = (
        ("Erases", summarised(checks.running_erases)),
        ("Shared storage", summarised(checks.left_the_pool)),
    )


def register_options() -> None:
    conf.register(CONF)
    # Otherwise registered only by building a notifier, which loads the hooks.
    CONF.register_opts(notifier._notifier_opts, group="oslo_messaging_notifications")


def _add_commands(subparsers: Any) -> None:
    for name, checks in (("upgrade", UpgradeChecks), ("uninstall", UninstallChecks)):
        parser = subparsers.add_parser(name)
        parser.add_argument("check", choices=["check"])
        parser.add_argument("--json", action="store_true", help="Print JSON.")
        parser.set_defaults(action_fn=checks().check)


def run() -> int:
    CONF.register_cli_opt(cfg.SubCommandOpt("command", handler=_add_commands))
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
