"""What the commands that ask for something share: plan, confirm, and send.

None of them touches a device. Each leaves a request in a ledger, which
nova-compute carries out when it is safe.
"""

from __future__ import annotations

import argparse
from collections.abc import Mapping
import getpass
import os
import socket
from typing import Any
import uuid

from nova_pcicare import errors
from nova_pcicare.commands import Argument, flag
from nova_pcicare.devices.commands import cross_check
from nova_pcicare.devices.commands.hosts import Answers, HostCommand
from nova_pcicare.devices.operations.host_ledger import NOT_RUNNING
from nova_pcicare.devices.rules import requests

YES = flag("--yes", "Do not ask before erasing several drives or ending a delay.")
#: A host's name, and what a request does to one of its drives.
Effect = tuple[str, Mapping[str, Any]]


def why(*names: str) -> Argument:
    return lambda parser: parser.add_argument(
        *names, "--why", dest="why", metavar="TEXT", help="Recorded in the history."
    )


def progress_bar(stream: Any) -> Any:
    # Here, so that the read-only commands do not pay for its import.
    import tqdm

    shape = "{desc} {percentage:3.0f}%|{bar}| {elapsed}"
    return tqdm.tqdm(total=1, file=stream, bar_format=shape, disable=None)


class Request(HostCommand):
    verb: str

    def origin(self, reason: str | None) -> dict[str, Any]:
        operator = os.environ.get("SUDO_USER") or _user()
        if self.others:
            operator += f" on {socket.gethostname()}"
        reason = reason and requests.checked_reason(reason)
        return {"id": uuid.uuid4().hex, "by": operator, "why": reason}

    def plan(self, device: str | None, **details: Any) -> Answers:
        plans = self.ask("plan", verb=self.verb, device=device, details=details)
        plans.require_result()
        # A drive that moved is also on its former host's books.
        here = {
            host: plan
            for host, plan in plans.results.items()
            if any(effect["present"] for effect in plan["effects"])
        }
        plans.results = here if here and device else plans.results
        return plans

    def submit(
        self, arguments: argparse.Namespace, **details: Any
    ) -> tuple[list[Effect], Answers]:
        """Return what was done, and the failures for ``conclude``."""
        origin = self.origin(arguments.why)
        plans = self.plan(arguments.device, **details)
        self._spare_other_hosts_drives(plans, named=bool(arguments.device))
        self._confirm_plans(plans, getattr(arguments, "yes", True))
        request = {"verb": self.verb, "device": arguments.device, "details": details}
        planned = {
            host: {**request, "origin": origin, "planned": stamps}
            for host, plan in plans.results.items()
            if (stamps := {e["drive_id"]: e["stamp"] for e in plan["effects"]})
        }
        done: list[Effect] = []
        for host, answer in self.stream("change", planned):
            if isinstance(answer, errors.NoAnswer):
                answer = errors.NoAnswer(f"{answer} It may have been carried out.")
            if isinstance(answer, errors.PciCareError):
                plans.failures[host] = answer
            else:
                done += self.report(host, answer)
        return done, plans

    def report(self, host: str, answer: Mapping[str, Any]) -> list[Effect]:
        for effect in answer["effects"]:
            where = self.where(host, effect["address"])
            self.say(f"{where} is {effect['state']}: {effect['note']}.")
        if not answer["service_running"]:
            self.say(f"{NOT_RUNNING}; it acts on this when it starts.")
        return [(host, effect) for effect in answer["effects"]]

    def conclude(self, answers: Answers, arguments: argparse.Namespace) -> None:
        """Fail if a host that was meant has not done it."""
        searched = getattr(arguments, "device", None) and not (
            arguments.host or arguments.all_hosts
        )
        lines = answers.describe_failures()
        if searched and all(
            isinstance(error, errors.Unheard) and host not in answers.results
            for host, error in answers.failures.items()
        ):
            for line in lines:
                self.warn(f"Not searched: {line}")
        elif lines:
            raise errors.PciCareError("Not done on " + "\nNot done on ".join(lines))

    def _spare_other_hosts_drives(self, plans: Answers, named: bool) -> None:
        if not self.others:
            return
        for host, effect, why in list(
            cross_check.objections(plans, self.others.everyone, self.warn)
        ):
            if named:
                raise errors.PciCareError(f"Nothing was done. {why}")
            plans.results[host]["effects"].remove(effect)
            plans.results[host]["kept"].append(why)

    def _confirm_plans(self, plans: Answers, yes: bool) -> None:
        erased = [
            (host, effect)
            for host, plan in plans.results.items()
            for effect in plan["effects"]
            if effect["erases"]
        ]
        if len(erased) > 1 or any(effect["delay_cut"] for _, effect in erased):
            self.confirm([self._loss(host, effect) for host, effect in erased], yes)

    def _loss(self, host: str, effect: Mapping[str, Any]) -> str:
        line = self.where(host, effect["address"])
        if effect["server_uuid"]:
            line += f", with the data of server {effect['server_uuid']}"
        if effect["delay_cut"]:
            line += f", which would otherwise be kept for {effect['delay_cut']} s more"
        return line

    def confirm(self, drives: list[str], yes: bool) -> None:
        self.warn(f"This ERASES {len(drives)} drive{'s' * (len(drives) > 1)}:")
        for line in drives:
            self.warn(f"  {line}")
        if not yes and self.app.stdin.isatty():
            self.warn("Type yes to go on:")
            if self.app.stdin.readline().strip().lower() not in ("y", "yes"):
                raise errors.PciCareError("Nothing was done.")


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return f"user {os.getuid()}"
