"""The ``nova-pcicare`` command."""

from __future__ import annotations

import functools
from importlib import metadata
import logging
import sys
from typing import Any

from cliff import app, commandmanager
from oslo_config import cfg
import stevedore

from nova_pcicare import errors, text
from nova_pcicare.cli import completion, nova_conf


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
        self.command_manager.add_command("complete", completion.Complete)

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
        console = logging.getLogger().handlers[-1]
        console.addFilter(_is_not_in_the_result)
        if not self.options.debug:
            # Libraries say at INFO what only a service's log has use for.
            console.addFilter(_is_for_the_operator)
            # Importing oslo.messaging prints a screen of deprecation warnings.
            logging.captureWarnings(True)
            for name in ("oslo.messaging", "oslo_messaging", "py.warnings"):
                logging.getLogger(name).setLevel(logging.CRITICAL)

    def interact(self) -> None:
        self.run_subcommand(["help"])

    @functools.cached_property
    def conf(self) -> cfg.ConfigOpts:
        try:
            return nova_conf.load(self.options.config_arguments)
        except cfg.Error as error:
            raise errors.PciCareError(
                f"{text.one_line(error)}. Give nova-compute's configuration with "
                "--config-file, and run as nova's user or root."
            ) from error


def _is_not_in_the_result(record: logging.LogRecord) -> bool:
    """What the service logs of a device, a command prints as its result."""
    of_devices = record.name.startswith("nova_pcicare.devices")
    return record.levelno >= logging.ERROR or not of_devices


def _is_for_the_operator(record: logging.LogRecord) -> bool:
    return record.levelno > logging.INFO or record.name.startswith("nova_pcicare")


def main(argv: list[str] | None = None) -> int:
    # Under PYTHONUNBUFFERED, each token of a fleet's JSON would be a system call.
    stdout: Any = sys.stdout
    stdout.reconfigure(write_through=False, line_buffering=stdout.isatty())
    return App().run(sys.argv[1:] if argv is None else argv)
