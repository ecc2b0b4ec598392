"""``nova-pcicare device hold``

A hold or a pause for a host that does not answer is left in placement, which the
host reads before each erase.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable, Mapping
from typing import Any
import uuid

from oslo_utils import uuidutils

from nova_pcicare import errors
from nova_pcicare.devices.commands import requesting
from nova_pcicare.devices.commands.hosts import Answers, named_devices
from nova_pcicare.devices.commands.requesting import MANY_DEVICES, YES, Request, why
from nova_pcicare.devices.left_requests import LeftRequest
from nova_pcicare.devices.operations import verbs


def through_placement(answers: Answers, leave: Callable[[str], bool]) -> None:
    """``leave`` says whether it found anything of that host to leave a request on."""
    for host, error in sorted(answers.failures.items()):
        try:
            if isinstance(error, errors.Unheard) and leave(host):
                del answers.failures[host]
                answers.results[host] = None
        except errors.PciCareError as second:
            answers.failures[host] = errors.PciCareError(f"{error} {second}")


class Hold(Request):
    """Keep devices reserved and unerased, now or once their servers have left.

    A hold stops an erase under way, except for a sanitize or a format that the
    drive has already accepted. If an erase had begun or has ended, the command
    says when. It exits with 1 if all that it finds of a server is erased.

    A second hold adds its reason to the first, up to 1,000 characters, and one
    'device unhold' ends both. Under observe_only a hold is recorded but protects
    nothing.
    """

    verb = "hold"
    arguments = [*MANY_DEVICES, why("--reason"), YES]

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        reason = "no reason given" if parsed_args.why is None else parsed_args.why
        reason, parsed_args.why = verbs.checked_reason(reason), None
        if named_devices(parsed_args):
            answers = self._hold_named(parsed_args, reason)
        else:
            _, answers = self.submit(parsed_args, reason=reason)
        self.conclude(answers, parsed_args)

    def _hold_named(self, arguments: argparse.Namespace, reason: str) -> Answers:
        """With no plan and no question, since an erase may be about to begin."""
        names, origin, answers = named_devices(arguments), self.origin(None), Answers()
        request = {"verb": self.verb, "details": {"reason": reason}, "origin": origin}
        request |= requesting.selection(arguments)
        found: set[str] = set()
        seen = []
        try:
            for host, said in self.stream("change", dict.fromkeys(self.hosts, request)):
                answers.add(host, said)
                seen.append(host)
                if host in answers.results:
                    self.report(host, said)
                    found.update(said.get("found", names))
                    if refused := said.get("refused"):
                        answers.failures[host] = errors.PciCareError(" ".join(refused))
        except errors.NotHere as error:
            answers.not_here = error
            seen = self.hosts
        heard = [host for host in seen if host not in answers.failures]

        def leave(host: str) -> bool:
            left = [n for n in names if self._leave(host, n, origin["by"], reason)]
            found.update(left)
            return bool(left)

        through_placement(answers, leave)
        if erased := self._tell_of_erased(names, heard) - found:
            servers = ", ".join(sorted(erased))
            said = (
                f"Too late: no drive that was found has the data of server {servers}."
            )
            raise errors.PciCareError(" ".join([said, *answers.describe_failures()]))
        answers.require_result()
        if len(found) < len(set(names)):
            self.conclude(answers, arguments)
            requesting.require_all_found(names, found)
        return answers

    def report(self, host: str, answer: Mapping[str, Any]) -> list[Any]:
        done = super().report(host, answer)
        for _, effect in done:
            where = self.where(host, effect["address"])
            if lost := _what_is_lost(effect):
                self.say(f"{where} {lost}.")
        if done and answer.get("observe_only"):
            self.say(
                "This hold protects nothing while [pcicare] observe_only is set: "
                "nova and your own tools can still erase or hand out the device."
            )
        return done

    def _tell_of_erased(self, names: list[str], hosts: list[str]) -> set[str]:
        """Say which drives of the named servers are erased. Return those servers."""
        servers = [name for name in names if uuidutils.is_uuid_like(name.strip())]
        past = self.ask("past_erases", hosts if servers else (), servers=servers)
        for host, erases in past.results.items():
            for erase in erases:
                drive = f", drive {erase['serial']}," if erase["serial"] else ""
                self.say(
                    f"The data of server {erase['server_uuid']} on "
                    f"{self.where(host, erase['address'])}{drive} was erased at "
                    f"{erase['erased_at']}."
                )
                self.record(host, erase | {"note": "not held: its data was erased"})
        return {e["server_uuid"] for erases in past.results.values() for e in erases}

    def _leave(self, host: str, name: str, operator: str, reason: str) -> bool:
        assert self.others
        request = LeftRequest(uuid.uuid4().hex, operator, reason, name)
        devices = self.others.devices_in_placement(host, name)
        caveat = devices and self.others.placement.hold(devices, request)
        for device in devices:
            self.say(
                f"{host} did not answer, so the hold of {device.address} is in "
                f"placement, which it reads before any erase. {caveat}".strip()
            )
            self.record(host, {"address": device.address, "note": "left in placement"})
        return bool(devices)


def _what_is_lost(effect: Mapping[str, Any]) -> str | None:
    if erased_at := effect.get("erased_at"):
        return f"has no data: it was erased at {erased_at}"
    began_at = effect.get("erase_began_at")
    if began_at or effect["was_erasing"]:
        at = f" at {began_at}" if began_at else ""
        stops = "is being" if effect["was_erasing"] else "has"
        return f"has lost data: its erase had begun{at}, and {stops} stopped"
    if effect.get("erase_began"):
        return "may have lost data: a qualification or an erase may have begun"
    return None
