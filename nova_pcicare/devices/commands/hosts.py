"""How a command reaches ledgers: this host's file, or other hosts' nova-compute."""

from __future__ import annotations

import argparse
from collections.abc import Collection, Iterable, Iterator, Mapping
import dataclasses
from typing import TYPE_CHECKING, Any

from nova_pcicare import errors, text
from nova_pcicare.commands import REPLY_TIMEOUT, argument, flag, one_of
from nova_pcicare.devices.commands.by_name import TakesNames
from nova_pcicare.devices.ledger.database import Ledger
from nova_pcicare.devices.operations.host_ledger import NOT_RUNNING, HostLedger
from nova_pcicare.devices.operations.table import OPERATIONS
from nova_pcicare.devices.rules.naming import folded
from nova_pcicare.devices.rules.settings import Settings
from nova_pcicare.hardware import pci_address

if TYPE_CHECKING:
    from nova_pcicare.devices.commands.other_hosts import OtherHosts

DEVICE_HELP = "PCI address, serial number, provider UUID, or a server's name or UUID."
DEVICE = argument("device", DEVICE_HELP)


def named_devices(arguments: argparse.Namespace) -> list[str]:
    """Return what was given for a command's one ``device``, or for its ``devices``."""
    one = getattr(arguments, "device", None)
    return list(getattr(arguments, "devices", [] if one is None else [one]))


@dataclasses.dataclass
class Answers:
    results: dict[str, Any] = dataclasses.field(default_factory=dict)
    #: Hosts that refused or were not heard. ``code`` says which, in one word.
    failures: dict[str, errors.PciCareError] = dataclasses.field(default_factory=dict)
    #: What a host said that has no such device, or no devices at all.
    not_here: errors.NotHere | None = None

    def add(self, host: str, answer: Any) -> None:
        if isinstance(answer, errors.NotHere):
            self.not_here = answer
        elif isinstance(answer, errors.PciCareError):
            self.failures[host] = answer
        else:
            self.results[host] = answer

    def none_from(self, asked: Collection[str]) -> bool:
        """Say if all that were asked failed. Results may also be from an archive."""
        return bool(self.failures) and self.results.keys().isdisjoint(
            asked or self.results
        )

    def require_result(self) -> None:
        if not self.results:
            refused = any(error.code == "failed" for error in self.failures.values())
            said = [str(self.not_here)] if self.not_here and not refused else []
            said += self.describe_failures()
            raise errors.PciCareError(" ".join(said) or "No host has such devices.")

    def describe_failures(self) -> list[str]:
        return [
            text.one_line(f"{host}: {error}")
            for host, error in sorted(self.failures.items())
        ]


class HostCommand(TakesNames):
    """Has its ``hosts`` before ``take_action``."""

    arguments = [
        one_of(
            argument(
                "--host",
                "A compute host, or several with commas; may be repeated. Default: "
                "this one, or all from a controller.",
                action="append",
            ),
            flag("--all-hosts", "Every compute host of every cell."),
        ),
        REPLY_TIMEOUT,
    ]
    #: The names of the hosts to ask.
    hosts: list[str]
    local: HostLedger | None = None
    others: OtherHosts | None = None

    def run(self, parsed_args: argparse.Namespace) -> Any:
        typed = ",".join(parsed_args.host or ()).split(",")
        names = list(dict.fromkeys(filter(None, map(str.strip, typed))))
        if parsed_args.host and not names:
            raise errors.PciCareError("--host is empty. Give a host's name.")
        if len(names) < 2 and not parsed_args.all_hosts:
            self.local = self._open(names[0] if names else self.app.conf.host)
        if self.local:
            self.hosts = [self.local.settings.host]
            if not self.local.service_runs:
                self.warn(f"{NOT_RUNNING}, so nothing here is erased or protected.")
            return super().run(parsed_args)
        if not (names or parsed_args.all_hosts) and self.needs_host(parsed_args):
            raise errors.PciCareError(
                "On a controller, say where: give --host, or --all-hosts."
            )
        # Here, so that a command on a compute host does not pay for its imports.
        from nova_pcicare.devices.commands.other_hosts import OtherHosts

        self.others = OtherHosts(self.app.conf, names, parsed_args.reply_timeout)
        self.hosts = list(self.others.services)
        return super().run(parsed_args)

    def needs_host(self, parsed_args: argparse.Namespace) -> bool:
        """Would it be a slip to take all hosts by default?"""
        return any(map(pci_address.parse, named_devices(parsed_args)))

    def is_serial(self, name: str) -> bool:
        answers = HostCommand.ask(self, "list")
        lists = answers.results.values()
        serials = [row["serial"] for found in lists for row in found["devices"]]
        if self.others:
            serials += self.others.serials_in_nova(answers.failures)
        return folded(name) in map(folded, serials)

    def _open(self, host: str) -> HostLedger | None:
        """Return None on a controller that has no ledger of that host."""
        settings = Settings.from_conf(self.app.conf, host)
        ledger = Ledger(settings.state_dir, host, settings.history_per_device)
        try:
            ledger.path.stat()
        except OSError as error:
            absent = isinstance(error, FileNotFoundError)
            if self.app.conf.api_database.connection and (
                absent or host != self.app.conf.host
            ):
                return None
            if not absent:
                raise errors.PciCareError(
                    f"Cannot read {ledger.path}: {error.strerror}. "
                    "Run as nova's user or root."
                ) from None
            hosts = sorted(path.stem for path in settings.state_dir.glob("*.sqlite"))
            fix = (
                text.suggestion(host, hosts)
                + f"Give --host, one of: {', '.join(hosts)}."
                if hosts
                else "Give nova-compute's or a controller's configuration with "
                "--config-file, or start nova-compute once with compute_driver = "
                "pcicare.LibvirtDriver."
            )
            raise errors.PciCareError(
                f"There is no ledger {ledger.path}. {fix}"
            ) from None
        return HostLedger(settings, ledger)

    def stream(
        self, operation: str, arguments: Mapping[str, Mapping[str, Any]]
    ) -> Iterator[tuple[str, Any]]:
        """Send each host its own arguments, and yield the answers as they come.

        Another host's error is yielded, and this host's is raised.
        """
        if self.others:
            yield from self.others.ask(operation, arguments)
        else:
            for host, given in arguments.items():
                yield host, OPERATIONS[operation](self.local, **given)

    def ask(
        self, operation: str, hosts: Iterable[str] | None = None, /, **arguments: Any
    ) -> Answers:
        answers = Answers()
        asked = dict.fromkeys(self.hosts if hosts is None else hosts, arguments)
        for host, answer in sorted(self.stream(operation, asked), key=lambda a: a[0]):
            answers.add(host, answer)
        return answers

    def ask_host(self, host: str, operation: str, /, **arguments: Any) -> Any:
        answers = self.ask(operation, [host], **arguments)
        answers.require_result()
        return answers.results[host]

    def ask_about(self, device: str, operation: str, **more: Any) -> tuple[str, Any]:
        """Return the one host that has a device, and its answer with ``present``."""
        answers = self.ask(operation, device=device, **more)
        answers.require_result()
        found = answers.results
        hosts = [host for host in found if found[host]["present"]] or list(found)
        if len(hosts) > 1:
            raise errors.PciCareError(
                f"'{text.one_line(device)}' names devices on several hosts: "
                f"{text.one_line(', '.join(hosts))}. Give --host."
            )
        return hosts[0], found[hosts[0]]

    def where(self, host: str, address: str) -> str:
        return address if self.local else f"{host} {address}"
