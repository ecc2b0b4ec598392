"""The ``nova-pcicare device`` commands that ask for something, and ``pause|resume``

None of them touches a device. Each leaves a request in the ledger, which
nova-compute carries out when it is safe.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable
import getpass
import math
import os
import time
from typing import Any

from nova_pcicare import errors, text
from nova_pcicare.commands import Argument, argument, flag, one_of
from nova_pcicare.devices.commands import host_ledger
from nova_pcicare.devices.ledger.tables import Tables
from nova_pcicare.devices.rules import qualification, requests
from nova_pcicare.devices.rules.decision import Become
from nova_pcicare.devices.rules.record import Record
from nova_pcicare.devices.rules.states import State
from nova_pcicare.hardware import writer_lock

STOP_TIMEOUT = 30
_POLL_INTERVAL = 0.1
_ON_THE_WAY = (State.DIRTY, State.CLEANING, State.CLEAN)
_REASON = argument("--reason", "Recorded in the history.", default="no reason given")


def _trust_arguments(effect: str) -> tuple[Argument, ...]:
    reason = argument("--reason", "Why it can be trusted, for the history.")
    return flag("--trust", f"{effect} Needs --reason."), reason


def progress_bar(stream: Any) -> Any:
    # Here, so that the read-only commands do not pay for its import.
    import tqdm

    shape = "{desc} {percentage:3.0f}%|{bar}| {elapsed}"
    return tqdm.tqdm(total=1, file=stream, bar_format=shape, disable=None)


class _Request(host_ledger.HostCommand):
    def submit(self, ask: Callable[[Tables], list[Become]]) -> list[Record]:
        operator = os.environ.get("SUDO_USER") or _user()
        with self.ledger.writing() as tables:
            steps = ask(tables)
            for step in steps:
                tables.put(step.record, f"{step.note} (by {operator})")
            tables.count_request()
        for step in steps:
            record = step.record
            self.say(f"{record.address} is {record.state.value}: {step.note}.")
        if steps and not self.service_runs:
            self.say(f"{host_ledger.NOT_RUNNING}; it acts on this when it starts.")
        return [step.record for step in steps]


class DeviceRequest(_Request):
    arguments = [host_ledger.DEVICE]

    def submit_one(
        self, name: str, request: Callable[..., Become], *details: object
    ) -> Record:
        return self.submit(
            lambda tables: [request(host_ledger.find(tables, name), *details)]
        )[0]


class Hold(DeviceRequest):
    """Keep a device reserved and unerased, now or once its server has left."""

    arguments = [_REASON]

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        with self.ledger.reading() as tables:
            before = host_ledger.find(tables, parsed_args.device)
        record = self.submit_one(parsed_args.device, requests.hold, parsed_args.reason)
        if record.state is State.CLEANING or qualification.is_erasing(before):
            self.say("Its erase had begun. It is being stopped, but data is gone.")


class Relearn(DeviceRequest):
    """Record a drive's present layout, firmware and settings as its baseline."""

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        self.submit_one(parsed_args.device, requests.relearn)


class Replace(DeviceRequest):
    """Give a server whose drive is gone the one now in its slot, erased first."""

    arguments = [*_trust_arguments("Give it to the server WITHOUT an erase.")]

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        self.submit_one(parsed_args.device, requests.replace, _trust(parsed_args))


class Confirm(DeviceRequest):
    """State that a slot has the drive on record, where its serial cannot show it."""

    arguments = [_REASON]

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        self.submit_one(parsed_args.device, requests.confirm, parsed_args.reason)


class Clean(DeviceRequest):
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
        if parsed_args.dry_run:
            self._rehearse(parsed_args.device)
            return
        record = self.submit_one(parsed_args.device, requests.clean)
        if parsed_args.wait:
            self._wait_until_clean(record.address, parsed_args.timeout)
            self.say(f"{record.address} is clean.")

    def _wait_until_clean(self, address: str, timeout: float | None) -> None:
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        with self.ledger.reading() as tables:
            earlier = tables.certificates(host_ledger.find(tables, address), 1)
        with progress_bar(self.app.stderr) as bar:
            while True:
                with self.ledger.reading() as tables:
                    record = host_ledger.find(tables, address)
                    proofs = tables.certificates(record, 1)
                # A server may take it between two of our looks.
                retaken = record.state is State.IN_USE and proofs != earlier
                if retaken or (record.offered and record.available):
                    bar.update(1 - bar.n)
                    return
                doing = record.state.value
                if record.waiting_for:
                    doing += f", waiting for {record.waiting_for}"
                if record.state not in _ON_THE_WAY:
                    why = text.one_line(
                        record.hold or record.failure or record.waiting_for
                    )
                    raise errors.PciCareError(
                        f"{address} is {record.state.value}: {why}"
                    )
                if not self.service_runs:
                    raise errors.PciCareError(f"{host_ledger.NOT_RUNNING}. Start it.")
                if time.monotonic() > deadline:
                    raise errors.PciCareError(
                        f"Timed out waiting for {address}: it is {doing}."
                    )
                bar.n = record.progress or 0
                bar.set_description_str(doing)
                time.sleep(_POLL_INTERVAL)

    def _rehearse(self, name: str) -> None:
        with self.ledger.reading() as tables:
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
        if self.settings.observe_only:
            blockers.append("[pcicare] observe_only is set.")
        if not self.service_runs:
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

        if not self.submit(ask):
            self.say("No device was released.")
        for record in kept:
            why = record.hold or record.failure
            self.say(f"{record.address} must be released by name: {why}.")


class Pause(host_ledger.HostCommand):
    """Stop all erasing on this host, until 'resume'. Devices stay reserved."""

    paused = True

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        with self.ledger.writing() as tables:
            tables.paused = self.paused
            tables.count_request()
        if self.paused and (running := self._wait_until_erases_stop()):
            self.say(
                f"No new erase will begin, but the erase of {', '.join(running)} has "
                f"NOT stopped after {STOP_TIMEOUT} s, and is still destroying "
                "data. Run 'nova-pcicare pause' again to see whether it has ended."
            )
        else:
            self.say("Erasing is paused." if self.paused else "Erasing is resumed.")

    def _wait_until_erases_stop(self) -> list[str]:
        """Wait for cleans that were decided before the pause. Return any that go on."""
        deadline = time.monotonic() + STOP_TIMEOUT
        while True:
            with self.ledger.reading() as tables:
                records = tables.records().values()
            cleaning = [r.address for r in records if qualification.is_erasing(r)]
            if not self.service_runs:
                # The record is left from a kill, which the cleaner may have outlived.
                lock = self.settings.lock_path
                cleaning = [at for at in cleaning if writer_lock.is_held(lock(at))]
            if not cleaning or time.monotonic() > deadline:
                return cleaning
            time.sleep(_POLL_INTERVAL)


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
