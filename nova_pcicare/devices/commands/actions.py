"""The ``nova-pcicare device`` commands that ask for something, and ``pause|resume``

None of them touches a device. Each leaves a request in the ledger, which
nova-compute carries out when it is safe.
"""

import argparse
from collections.abc import Callable
import getpass
import os

from nova_pcicare import errors
from nova_pcicare.commands import (
    Argument,
    Command,
    argument,
    flag,
    one_of,
)
from nova_pcicare.devices.commands import host_ledger, waiting
from nova_pcicare.devices.ledger.tables import Tables
from nova_pcicare.devices.rules import requests
from nova_pcicare.devices.rules.decision import Become
from nova_pcicare.devices.rules.record import Record
from nova_pcicare.devices.rules.states import State

_REASON = argument("--reason", "Recorded in the history.", default="no reason given")


def _trust_arguments(effect: str) -> tuple[Argument, ...]:
    reason = argument("--reason", "Why it can be trusted, for the history.")
    return flag("--trust", f"{effect} Needs --reason."), reason


class _Request(Command):
    arguments = [host_ledger.HOST]

    def submit(
        self, host: host_ledger.HostLedger, ask: Callable[[Tables], list[Become]]
    ) -> list[Record]:
        operator = os.environ.get("SUDO_USER") or _user()
        with host.ledger.writing() as tables:
            steps = ask(tables)
            for step in steps:
                tables.put(step.record, f"{step.note} (by {operator})")
            tables.count_request()
        for step in steps:
            record = step.record
            self.say(f"{record.address} is {record.state.value}: {step.note}.")
        if steps and not host.service_runs:
            self.say(f"{host_ledger.NOT_RUNNING}; it acts on this when it starts.")
        return [step.record for step in steps]


class _DeviceRequest(_Request):
    arguments = [host_ledger.DEVICE]

    def submit_one(
        self, arguments: argparse.Namespace, request: Callable[[Record], Become]
    ) -> Record:
        return self.submit(
            host_ledger.HostLedger(self.app, arguments),
            lambda tables: [request(host_ledger.find(tables, arguments.device))],
        )[0]


class Hold(_DeviceRequest):
    """Keep a device reserved and unerased, now or once its server has left."""

    arguments = [_REASON]

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        record = self.submit_one(
            parsed_args, lambda record: requests.hold(record, parsed_args.reason)
        )
        if record.state is State.CLEANING:
            self.say("Its erase had begun. It is being stopped, but data is gone.")


class Relearn(_DeviceRequest):
    """Record a drive's present namespaces and format as those to restore."""

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        self.submit_one(parsed_args, requests.relearn)


class Replace(_DeviceRequest):
    """Give a server whose drive is gone the one now in its slot, erased first."""

    arguments = [*_trust_arguments("Give it to the server WITHOUT an erase.")]

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        trust = _trust(parsed_args)
        self.submit_one(parsed_args, lambda record: requests.replace(record, trust))


class Confirm(_DeviceRequest):
    """State that a slot has the drive on record, where its serial cannot show it."""

    arguments = [_REASON]

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        self.submit_one(
            parsed_args, lambda record: requests.confirm(record, parsed_args.reason)
        )


class Clean(_DeviceRequest):
    """Erase a device now: skip its erase_delay or retry wait, or clean it again."""

    arguments = [
        one_of(
            flag(
                "--dry-run",
                "Say what would be done and what blocks it, and change nothing.",
            ),
            flag("--wait", "Follow the clean to its end."),
        ),
        argument(
            "--timeout",
            "Seconds to wait. The clean continues after a timeout.",
            type=float,
            metavar="SECONDS",
        ),
    ]

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        host = host_ledger.HostLedger(self.app, parsed_args)
        if parsed_args.dry_run:
            self._rehearse(host, parsed_args.device)
            return
        record = self.submit_one(parsed_args, requests.clean)
        if parsed_args.wait:
            waiting.until_clean(
                host, record.address, parsed_args.timeout, self.app.stderr
            )
            self.say(f"{record.address} is clean.")

    def _rehearse(self, host: host_ledger.HostLedger, name: str) -> None:
        with host.ledger.reading() as tables:
            record, paused = host_ledger.find(tables, name), tables.paused
        blockers = []
        try:
            requests.clean(record)
        except requests.RequestRefused as refusal:
            blockers.append(str(refusal))
        if record.waiting_for and record.state in (State.DIRTY, State.IN_USE):
            blockers.append(f"It now waits for {record.waiting_for}.")
        if not record.present:
            blockers.append("Its slot is empty, or is no longer one_time_use.")
        if paused:
            blockers.append("Erasing is paused; see 'nova-pcicare resume'.")
        if host.settings.observe_only:
            blockers.append("[pcicare] observe_only is set.")
        if not host.service_runs:
            blockers.append(f"{host_ledger.NOT_RUNNING}.")
        if record.cleaner:
            self.say(
                f"Cleaner {record.cleaner} would erase {record.address}, with no "
                "erase_delay or retry wait, and it would then be unreserved."
            )
        for blocker in blockers or ["Nothing in the ledger blocks it."]:
            self.say(blocker)


class Release(_Request):
    """End a hold or a quarantine by cleaning, or drop a failed migration's claim."""

    arguments = [
        one_of(
            argument("device", host_ledger.DEVICE_HELP, nargs="?"),
            flag(
                "--all",
                "Erase every device that was held as a precaution, as on a first "
                "start. Quarantines and holds that were asked for stay.",
            ),
            required=True,
        ),
        *_trust_arguments("Offer it to the next tenant WITHOUT a clean."),
    ]

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        trust = _trust(parsed_args)
        kept: list[Record] = []

        def ask(tables: Tables) -> list[Become]:
            if not parsed_args.all:
                record = host_ledger.find(tables, parsed_args.device)
                return [requests.release(record, trust)]
            steps = []
            for record in tables.records().values():
                if record.hold_requested or record.state is State.QUARANTINED:
                    kept.append(record)
                elif record.state is State.HELD and record.present:
                    steps.append(requests.release(record, trust))
            return steps

        if not self.submit(host_ledger.HostLedger(self.app, parsed_args), ask):
            self.say("No device was released.")
        for record in kept:
            why = record.hold or record.failure
            self.say(f"{record.address} must be released by name: {why}.")


class Pause(_Request):
    """Stop all erasing on this host, until 'resume'. Devices stay reserved."""

    paused = True

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        host = host_ledger.HostLedger(self.app, parsed_args)
        with host.ledger.writing() as tables:
            tables.paused = self.paused
            tables.count_request()
        running = waiting.until_erases_stop(host) if self.paused else []
        if running:
            self.say(
                f"No new erase will begin, but the erase of {', '.join(running)} has "
                f"NOT stopped after {waiting.STOP_TIMEOUT} s, and is still destroying "
                "data. Run 'nova-pcicare pause' again to see whether it has ended."
            )
        else:
            self.say("Erasing is paused." if self.paused else "Erasing is resumed.")


class Resume(Pause):
    """Erase again after 'pause'."""

    paused = False


def _trust(arguments: argparse.Namespace) -> str | None:
    if arguments.reason and not arguments.trust:
        raise errors.PciCareError(
            "--reason goes with --trust. Leave both out to have the device erased."
        )
    return (arguments.reason or "") if arguments.trust else None


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return f"user {os.getuid()}"
