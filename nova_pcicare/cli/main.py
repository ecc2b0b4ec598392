"""The ``nova-pcicare`` command."""

from __future__ import annotations

import functools
from importlib import metadata, util
import logging
import os
import socket
import sys
from typing import Any

from cliff import app, commandmanager
from oslo_config import cfg
import stevedore

from nova_pcicare import conf, errors, text


class Commands(commandmanager.CommandManager):
    """Imports only the command that runs. Cliff would import those of every part."""

    def load_commands(self, namespace: str) -> None:
        self.group_list.append(namespace)
        index: Any = stevedore.NamedExtensionManager(namespace, names=[])
        for entry_point in index.list_entry_points():
            self.commands[entry_point.name.replace("_", " ")] = entry_point


class App(app.App):
    def __init__(self, **streams: Any) -> None:
        super().__init__(
            description="Manage nova's one-time-use devices, images and pools.",
            version=metadata.version("nova-pcicare"),
            command_manager=Commands("nova_pcicare.cli"),
            deferred_help=True,
            **streams,
        )

    def build_option_parser(self, *args: Any, **kwargs: Any) -> Any:
        parser = super().build_option_parser(*args, **kwargs)
        # Or a command's --host would be taken for an abbreviated --help.
        parser.allow_abbrev = False
        # One list, since oslo.config reads files and directories in the order given.
        for flag, what in (("--config-file", "file"), ("--config-dir", "directory")):
            parser.add_argument(
                flag,
                action="append",
                type=f"{flag}={{}}".format,
                dest="config_arguments",
                default=[],
                metavar="PATH",
                help=f"A configuration {what} of nova's; may be repeated. "
                "Default: those that nova-compute finds, such as /etc/nova/nova.conf.",
            )
        return parser

    def configure_logging(self) -> None:
        super().configure_logging()
        # What the service logs, a command prints as its result.
        logging.getLogger("nova_pcicare.devices").setLevel(logging.ERROR)
        if not self.options.debug:
            # Importing oslo.messaging prints a screen of deprecation warnings.
            logging.captureWarnings(True)
            for name in ("oslo.messaging", "oslo_messaging", "py.warnings"):
                logging.getLogger(name).setLevel(logging.CRITICAL)

    def interact(self) -> None:
        self.run_subcommand(["help"])

    @functools.cached_property
    def conf(self) -> cfg.ConfigOpts:
        """Our options and the few of nova's that they need, without nova's imports."""
        loaded = cfg.ConfigOpts()
        conf.register(loaded)
        loaded.register_opts(
            [
                cfg.StrOpt("host", default=socket.gethostname()),
                cfg.StrOpt("pybasedir", default=_nova_base_directory()),
                cfg.StrOpt("state_path", default="$pybasedir"),
                cfg.IntOpt("service_down_time", default=60),
            ]
        )
        for group in ("database", "api_database"):
            loaded.register_opt(cfg.StrOpt("connection", secret=True), group)
        try:
            loaded(self.options.config_arguments, project="nova", prog="nova-compute")
        except cfg.Error as error:
            raise errors.PciCareError(
                f"{text.one_line(error)}. Give nova-compute's configuration with "
                "--config-file, and run as nova's user or root."
            ) from error
        return loaded


def _nova_base_directory() -> str:
    spec = util.find_spec("nova")
    if spec is None or spec.origin is None:
        return "/var/lib/nova"
    return os.path.dirname(os.path.dirname(spec.origin))


def main(argv: list[str] | None = None) -> int:
    return App().run(sys.argv[1:] if argv is None else argv)
