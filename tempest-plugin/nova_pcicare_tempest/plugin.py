"""Tells tempest where the tests are, and what they read from tempest.conf."""

from __future__ import annotations

from pathlib import Path

from oslo_config import cfg
from tempest.test_discover import plugins

GROUP = "pcicare"
OPTIONS: list[cfg.Opt] = [
    cfg.StrOpt(
        "flavor",
        help="The name or ID of a flavor that has a one-time-use drive. Without it, "
        "every test of nova-pcicare is skipped.",
    ),
    cfg.IntOpt(
        "drive_timeout",
        default=3600,
        min=1,
        help="How many seconds to wait for a drive to be erased or copied.",
    ),
]


class Plugin(plugins.TempestPlugin):
    def load_tests(self) -> tuple[str, str]:
        package = Path(__file__).parent
        return str(package / "tests"), str(package.parent)

    def register_opts(self, conf: cfg.ConfigOpts) -> None:
        conf.register_opts(OPTIONS, group=GROUP)

    def get_opt_lists(self) -> list[tuple[str, list[cfg.Opt]]]:
        return [(GROUP, OPTIONS)]
