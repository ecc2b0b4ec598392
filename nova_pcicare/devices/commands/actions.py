"""The ``nova-pcicare device`` commands that plan a request, and then send it."""

from __future__ import annotations

import argparse
from typing import Any

from nova_pcicare import errors
from nova_pcicare.commands import Argument, argument, duration, flag
from nova_pcicare.devices.commands.confirmation import Effect
from nova_pcicare.devices.commands.hosts import DEVICE, DEVICE_HELP
from nova_pcicare.devices.commands.requesting import MANY_DEVICES, YES, Request, why
from nova_pcicare.devices.commands.retire_gone import RetiringGone
from nova_pcicare.devices.rules import requests


def _trust_arguments(effect: str) -> tuple[Argument, ...]:
    reason = argument("--reason", "Why it can be trusted, for the history.")
    return flag("--trust", f"{effect} Needs --reason."), reason, why()


def _trust(arguments: argparse.Namespace) -> dict[str, Any]:
    if arguments.reason and not arguments.trust:
        raise errors.PciCareError(
            "--reason goes with --trust. To have the device erased, give --why instead."
        )
    return {"trust": (arguments.reason or "") if arguments.trust else None}


class _Simple(Request):
    def details(self, arguments: argparse.Namespace) -> dict[str, Any]:
        return {}

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        _, answers = self.submit(parsed_args, **self.details(parsed_args))
        self.conclude(answers, parsed_args)


class Relearn(_Simple):
    """Record a drive's present layout, firmware and settings as its baseline.

    The device must be clean, held or quarantined, and a hold or a quarantine
    stays. A held or quarantined device may be as a tenant left it, so look at it
    first.
    """

    verb = "relearn"
    arguments = [*MANY_DEVICES, why("--reason"), YES]


class Replace(_Simple):
    """Give a server whose drive is gone the one now in its slot, erased first.

    If you give a server, it acts on each slot in which that server misses its
    drive. A new drive that turns out to have data is held, and one of another size
    is erased and quarantined. Run the command again to accept either. If the old
    drive ever comes back, it is held.

    It refuses a drive that belongs to another server, is held on request or is
    being cleaned.
    """

    verb = "replace"
    arguments = [DEVICE, *_trust_arguments("Give it to the server WITHOUT an erase.")]
    arguments += [YES]

    def details(self, arguments: argparse.Namespace) -> dict[str, Any]:
        return _trust(arguments)


class Confirm(_Simple):
    """State that a slot has the drive on record, where its serial cannot show it.

    Your word is taken for a drive in use. A clean one is inspected and cleaned
    again.

    It also lets a server start on its own drive after the contents have become
    unknown. Find out first where the drive has been, because the server can read
    whatever was written to it.
    """

    verb = "confirm"
    arguments = [DEVICE, why("--reason"), YES]

    def details(self, arguments: argparse.Namespace) -> dict[str, Any]:
        reason, arguments.why = arguments.why, None
        return {"reason": "no reason given" if reason is None else reason}


class Retire(RetiringGone, _Simple):
    """Record what became of a drive that left, or ERASE one and withdraw it.

    A drive in its slot is erased whatever precautionary hold, quarantine or delay
    it has, and then stays reserved. One that is held on request is refused. If a
    server has the drive, it is erased once the server has left, and a hold and
    erase_delay then apply as usual.

    A drive that has left is no longer listed as departed. A hold on it stays.
    """

    verb = "retire"
    arguments = [
        argument("device", DEVICE_HELP, nargs="?"),
        argument(
            "--as",
            "What became of it. Default, for a drive in its slot: withdrawn.",
            dest="fate",
            type=lambda typed: typed.strip().lower(),
            choices=requests.FATES,
        ),
        why("--reason"),
        YES,
    ]

    def details(self, arguments: argparse.Namespace) -> dict[str, Any]:
        return {"fate": arguments.fate}

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        if not self.retired_gone(parsed_args):
            super().take_action(parsed_args)

    def review(self, effects: list[Effect], arguments: argparse.Namespace) -> None:
        if len({effect["present"] for _, effect in effects}) > 1:
            raise errors.PciCareError(
                "That names drives that have left, and drives in their slots, which "
                "would be erased. Give the serial number of each that you mean."
            )
        super().review(effects, arguments)


class Unretire(_Simple):
    """Undo a retirement. A hold, a quarantine or an erase that is due stays.

    A device with no serial number cannot be told from its replacement, so the
    replacement needs this command to go into service.
    """

    verb = "unretire"
    arguments = [DEVICE, why("--reason"), YES]


class Unhold(_Simple):
    """End a hold, and nothing else. A free drive is ERASED after its erase_delay."""

    verb = "unhold"
    arguments = [DEVICE, why("--reason"), YES]


class DropClaim(_Simple):
    """End the claim that a failed migration left on a drive, and ERASE the drive."""

    verb = "drop-claim"
    arguments = [DEVICE, why("--reason"), YES]


class GiveBack(_Simple):
    """Keep a released drive, unerased, for the next server of its last project.

    This ends its hold, and it is ERASED if no server takes it in time.

    The time may be up to 90 days, and runs only while nova-compute is running.
    'device clean' ends it early, and a hold replaces it.

    It is refused if an erase has begun, if the contents have become unknown, or if
    the drive was released before the ledger had format 3.
    """

    verb = "give-back"
    arguments = [
        DEVICE,
        argument(
            "--for",
            "How long to keep it before it is erased, such as 90m or 2d. Default: 1d.",
            dest="seconds",
            metavar="TIME",
            type=duration,
            default=86400,
        ),
        why("--reason"),
        YES,
    ]

    def details(self, arguments: argparse.Namespace) -> dict[str, Any]:
        return {"seconds": arguments.seconds}

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        super().take_action(parsed_args)
        self.say(
            "The project's next server with such a drive gets it, if the schedulers "
            "have the controller hooks; see 'nova-pcicare host list'."
        )


class Release(_Simple):
    """ERASE a held or quarantined device now, and offer it again.

    Of any other device it does what 'device unhold', 'device unretire' or 'device
    drop-claim' does. If more than one of these applies, it does nothing. Filters
    leave out a hold that was asked for, unless --held-for gives its reason.

    If you name several devices and one is unknown or refused, nothing is done.
    With --trust it ends both a hold and a quarantine.
    """

    verb = "release"
    arguments = [
        *MANY_DEVICES,
        flag(
            "--all",
            "Erase every device that was held as a precaution, as on a first "
            "start. Quarantines and holds that were asked for stay.",
        ),
        *_trust_arguments("Offer it to the next tenant WITHOUT a clean."),
        YES,
    ]

    def needs_host(self, parsed_args: argparse.Namespace) -> bool:
        return parsed_args.all or super().needs_host(parsed_args)

    def details(self, arguments: argparse.Namespace) -> dict[str, Any]:
        return _trust(arguments)
