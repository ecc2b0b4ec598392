"""``nova-pcicare device hold``, ``pause`` and ``resume``

A hold or a pause for a host that does not answer is left in placement, which the
host reads before each erase.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable
import time

from nova_pcicare import errors
from nova_pcicare.devices.commands.hosts import DEVICE, Answers
from nova_pcicare.devices.commands.requesting import YES, Request, why
from nova_pcicare.devices.left_requests import LeftRequest
from nova_pcicare.devices.rules import requests

STOP_TIMEOUT = 30
_POLL_INTERVAL = 0.1


def _through_placement(answers: Answers, leave: Callable[[str], bool]) -> None:
    """``leave`` says whether it found anything of that host to leave a request on."""
    for host, error in sorted(answers.failures.items()):
        try:
            if isinstance(error, errors.Unheard) and leave(host):
                del answers.failures[host]
                answers.results[host] = None
        except errors.PciCareError as second:
            answers.failures[host] = errors.PciCareError(f"{error} {second}")


class Hold(Request):
    """Keep a device reserved and unerased, now or once its server has left."""

    verb = "hold"
    arguments = [DEVICE, why("--reason")]

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        reason = "no reason given" if parsed_args.why is None else parsed_args.why
        origin, reason = self.origin(None), requests.checked_reason(reason)
        request = {
            "verb": self.verb,
            "device": parsed_args.device,
            "details": {"reason": reason},
            "origin": origin,
        }
        answers = Answers()
        # With no plan first, since an erase may be about to begin.
        for host, answer in self.stream("change", dict.fromkeys(self.hosts, request)):
            answers.add(host, answer)
            done = self.report(host, answer) if host in answers.results else []
            if any(effect["was_erasing"] for _, effect in done):
                self.say("Its erase had begun. It is being stopped, but data is gone.")
            if done and answer.get("observe_only"):
                self.say(
                    "This hold protects nothing while [pcicare] observe_only is set: "
                    "nova and your own tools can still erase or hand out the device."
                )
        left = LeftRequest(origin["id"], origin["by"], reason, parsed_args.device)
        _through_placement(answers, lambda host: self._leave(host, left))
        answers.require_result()
        self.conclude(answers, parsed_args)

    def _leave(self, host: str, request: LeftRequest) -> bool:
        assert self.others
        devices = self.others.devices_in_placement(host, request.device)
        caveat = devices and self.others.placement.hold(devices, request)
        for device in devices:
            self.say(
                f"{host} did not answer, so the hold of {device.address} is in "
                f"placement, which it reads before any erase. {caveat}".strip()
            )
        return bool(devices)


class Pause(Request):
    """Stop all erasing on a host, until 'resume'. Devices stay reserved."""

    arguments = [why("--reason")]

    def needs_host(self, parsed_args: argparse.Namespace) -> bool:
        return True

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        origin = self.origin(parsed_args.why)
        answers = self.ask("pause", paused=True, origin=origin)
        stopping = list(answers.results)
        left = LeftRequest(origin["id"], origin["by"], origin["why"] or "")
        _through_placement(answers, lambda host: self._leave(host, left))
        answers.require_result()
        deadline = time.monotonic() + STOP_TIMEOUT
        # Erases that were decided before the pause may still be running.
        while stopping:
            running = self.ask("erasing", stopping)
            answers.failures |= running.failures
            stopping = [host for host, found in running.results.items() if found]
            for host in running.results.keys() - stopping:
                self.say(f"Erasing is paused{'' if self.local else f' on {host}'}.")
            if time.monotonic() > deadline:
                break
            time.sleep(_POLL_INTERVAL * bool(stopping))
        for host in stopping:
            drives = self.where(host, ", ".join(running.results[host]))
            self.say(
                f"No new erase will begin, but the erase of {drives} has NOT stopped "
                f"after {STOP_TIMEOUT} s, and is still destroying data. Run "
                "'nova-pcicare pause' again to see whether it has ended."
            )
        self.conclude(answers, parsed_args)

    def _leave(self, host: str, request: LeftRequest) -> bool:
        assert self.others
        devices = self.others.devices_in_placement(host)
        if not self.others.placement.pause(devices, request):
            return False
        self.say(
            f"{host} did not answer, so the pause is in placement, which it reads "
            "before any erase. One that is under way there goes on."
        )
        return True


class Resume(Request):
    """Erase again after 'pause'."""

    arguments = [why("--reason"), YES]

    def needs_host(self, parsed_args: argparse.Namespace) -> bool:
        return True

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        origin = self.origin(parsed_args.why)
        waiting = self.ask("held_up_by_pause")
        waiting.require_result()
        found = waiting.results.items()
        drives = [self.where(host, at) for host, addresses in found for at in addresses]
        if len(drives) > 1:
            self.confirm(drives, parsed_args.yes)
        answers = self.ask("pause", waiting.results, paused=False, origin=origin)
        for host in answers.results:
            self.say(f"Erasing is resumed{'' if self.local else f' on {host}'}.")
        answers.failures |= waiting.failures
        self.conclude(answers, parsed_args)
