"""What the commands that ask for something share: plan, confirm, and send.

None of them touches a device. Each leaves a request in a ledger, which
nova-compute carries out when it is safe.
"""

from __future__ import annotations

import argparse
import collections
from collections.abc import Collection, Mapping
import dataclasses
import getpass
import os
import socket
from typing import Any
import uuid

from nova_pcicare import errors, text
from nova_pcicare.commands import Action, Argument, argument, flag
from nova_pcicare.devices.commands import confirmation, cross_check, filters
from nova_pcicare.devices.commands.confirmation import Effect
from nova_pcicare.devices.commands.hosts import (
    DEVICE_HELP,
    Answers,
    HostCommand,
    named_devices,
)
from nova_pcicare.devices.operations import verbs
from nova_pcicare.devices.operations.host_ledger import NOT_RUNNING
from nova_pcicare.devices.rules.naming import folded

YES = flag("--yes", "Do not ask before going on.")
MANY_DEVICES = [
    argument("devices", DEVICE_HELP, nargs="*", metavar="device"),
    *filters.FILTERS,
]
#: Of each drive that a request was carried out on, with ``-f json``.
RESULT_COLUMNS = ("host", "address", "serial", "server_uuid", "state", "note")
RESULT_COLUMNS_OF_A_HOLD = ("erase_began", "erase_began_at", "erased_at")


def why(*names: str) -> Argument:
    return lambda parser: parser.add_argument(
        *names, "--why", dest="why", metavar="TEXT", help="Recorded in the history."
    )


def progress_bar(stream: Any) -> Any:
    # Here, so that the read-only commands do not pay for its import.
    import tqdm

    shape = "{desc} {percentage:3.0f}%|{bar}| {elapsed}"
    return tqdm.tqdm(total=1, file=stream, bar_format=shape, disable=None)


def selection(arguments: argparse.Namespace) -> dict[str, Any]:
    """Say which drives are meant, as the hosts' operations take that."""
    names, wanted = named_devices(arguments), filters.given(arguments)
    if sum(map(bool, (names, wanted, getattr(arguments, "all", False)))) != 1:
        raise errors.PciCareError(
            "Name the devices, or give filters such as --model"
            f"{', or give --all' * ('all' in arguments)}, but only one of these."
        )
    chosen: dict[str, Any] = {"device": names[0] if names else None}
    if names[1:]:
        chosen["more_devices"] = names[1:]
    if wanted:
        chosen["where"] = dataclasses.asdict(wanted)
    return chosen


def planned_effects(plans: Answers) -> list[Effect]:
    return [(host, e) for host, plan in plans.results.items() for e in plan["effects"]]


def require_all_found(names: Collection[str], found: Collection[str]) -> None:
    if missing := [f"'{name}'" for name in names if name not in found]:
        raise errors.NotHere(
            f"No host that answered has {text.one_line(', '.join(missing))}. Give "
            "names from 'nova-pcicare device list'."
        )


class Request(HostCommand, Action):
    verb: str

    def origin(self, reason: str | None) -> dict[str, Any]:
        operator = os.environ.get("SUDO_USER") or _user()
        if self.others:
            operator += f" on {socket.gethostname()}"
        reason = reason and verbs.checked_reason(reason)
        return {"id": uuid.uuid4().hex, "by": operator, "why": reason}

    def plan(self, arguments: argparse.Namespace, **details: Any) -> Answers:
        names = named_devices(arguments)
        plans = self.ask(
            "plan", verb=self.verb, details=details, **selection(arguments)
        )
        plans.require_result()
        if len(names) > 1:
            # All or none, so that a list with one mistake can be given again.
            if any(error.code == "failed" for error in plans.failures.values()):
                raise errors.PciCareError(" ".join(plans.describe_failures()))
            found = {name for plan in plans.results.values() for name in plan["found"]}
            require_all_found(names, found)
        lines = (plan["effects"] or plan["kept"] for plan in plans.results.values())
        if filters.given(arguments) and not any(lines):
            said = f"'device {self.verb}' applies to no device that matches."
            raise errors.PciCareError(" ".join([said, *plans.describe_failures()]))
        _one_host_for_each_drive(plans, names)
        return plans

    def submit(
        self, arguments: argparse.Namespace, **details: Any
    ) -> tuple[list[Effect], Answers]:
        """Return what was done, and the failures for ``conclude``."""
        origin, names = self.origin(arguments.why), named_devices(arguments)
        plans = self.plan(arguments, **details)
        self._spare_other_hosts_drives(plans, named=bool(names))
        for host, plan in plans.results.items():
            for line in plan["kept"]:
                self.say(self.where(host, line))
        self.review(planned_effects(plans), arguments)
        device = names[0] if names else None
        request = {"verb": self.verb, "device": device, "details": details}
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
        if not planned:
            self.say("No device was changed.")
        return done, plans

    def review(self, effects: list[Effect], arguments: argparse.Namespace) -> None:
        """Say what is about to be done, and ask once if that is called for."""
        filtered = bool(effects and filters.given(arguments))
        several = len(named_devices(arguments)) > 1
        asks = filtered or several or confirmation.needs_question(effects)
        confirmation.announce(self, effects, everything=asks)
        if asks and not arguments.yes:
            confirmation.ask(self, required=filtered)

    def report(self, host: str, answer: Mapping[str, Any]) -> list[Effect]:
        for effect in answer["effects"]:
            where = self.where(host, effect["address"])
            self.say(f"{where} is {effect['state']}: {effect['note']}.")
            self.record(host, effect)
        if answer["effects"] and not answer["service_running"]:
            self.say(f"{NOT_RUNNING}; it acts on this when it starts.")
        return [(host, effect) for effect in answer["effects"]]

    def record(self, host: str, effect: Mapping[str, Any]) -> None:
        columns = RESULT_COLUMNS + RESULT_COLUMNS_OF_A_HOLD * (self.verb == "hold")
        self.result.append(
            {name: effect.get(name) for name in columns} | {"host": host}
        )

    def conclude(self, answers: Answers, arguments: argparse.Namespace) -> None:
        """Fail if a host that was meant has not done it."""
        searched = named_devices(arguments) and not (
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
        at_risk = [e for e in planned_effects(plans) if e[1].get("gives_up_data")]
        for host, effect, why in cross_check.objections(self, at_risk):
            if named:
                raise errors.PciCareError(f"Nothing was done. {why}")
            plans.results[host]["effects"].remove(effect)
            plans.results[host]["kept"].append(why)


def _one_host_for_each_drive(plans: Answers, names: list[str]) -> None:
    """A drive that moved is also on its former host's books."""
    hosts = collections.defaultdict(set)
    for host, effect in planned_effects(plans):
        if effect["present"] and effect.get("serial"):
            hosts[folded(effect["serial"])].add(host)
    for name in names:
        if len(having := sorted(hosts.get(folded(name), ()))) > 1:
            raise errors.PciCareError(
                f"'{text.one_line(name)}' names drives on several hosts: "
                f"{text.one_line(', '.join(having))}. Give --host."
            )
    for host, plan in plans.results.items() if names else ():
        plan["effects"] = [
            effect
            for effect in plan["effects"]
            if host in hosts.get(folded(effect.get("serial")), {host})
        ]


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return f"user {os.getuid()}"
