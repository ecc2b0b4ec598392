"""``nova-pcicare pause`` and ``resume``"""

from __future__ import annotations

import argparse
import time

from nova_pcicare import errors
from nova_pcicare.devices.commands import confirmation, cross_check
from nova_pcicare.devices.commands.confirmation import Effect
from nova_pcicare.devices.commands.holding import through_placement
from nova_pcicare.devices.commands.hosts import Answers
from nova_pcicare.devices.commands.requesting import YES, Request, why
from nova_pcicare.devices.left_requests import LeftRequest

STOP_TIMEOUT = 30
_POLL_INTERVAL = 0.1


class Pause(Request):
    """Stop all erasing on a host, until 'resume'. Devices stay reserved.

    No erase begins after it has returned, and the pause outlasts a restart. It
    waits up to 30 seconds for running erases to stop and names any that have not,
    but still exits with 0. It cannot stop a sanitize or a format that a drive has
    already accepted.
    """

    arguments = [why("--reason")]

    def needs_host(self, parsed_args: argparse.Namespace) -> bool:
        return True

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        origin = self.origin(parsed_args.why)
        answers = self.ask("pause", paused=True, origin=origin)
        stopping = list(answers.results)
        left = LeftRequest(origin["id"], origin["by"], origin["why"] or "")
        through_placement(answers, lambda host: self._leave(host, left))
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
        self.result = [
            {
                "host": host,
                "paused": True,
                "left_in_placement": answer is None,
                "still_erasing": running.results[host] if host in stopping else [],
            }
            for host, answer in answers.results.items()
        ]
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
        due = self._due(waiting)
        for host, effect, objection in cross_check.objections(self, due):
            waiting.results.pop(host, None)
            waiting.failures[host] = errors.PciCareError(
                f"{objection} To resume without it, put a hold on {effect['serial']} "
                f"with --host {host}."
            )
        due = [(host, effect) for host, effect in due if host in waiting.results]
        confirmation.announce(self, due, everything=False)
        if len(due) > 1 and not parsed_args.yes:
            confirmation.ask(self)
        answers = self.ask("pause", waiting.results, paused=False, origin=origin)
        for host in answers.results:
            self.say(f"Erasing is resumed{'' if self.local else f' on {host}'}.")
            self.result.append({"host": host, "paused": False})
        answers.failures |= waiting.failures
        self.conclude(answers, parsed_args)

    def _due(self, waiting: Answers) -> list[Effect]:
        """Describe the drives at the addresses that wait for the pause to end."""
        lists = self.ask("list", [host for host, at in waiting.results.items() if at])
        waiting.failures |= lists.failures
        for host in lists.failures:
            del waiting.results[host]
        return [
            (host, row | {"erases": True, "server_uuid": None})
            for host, found in lists.results.items()
            for row in found["devices"]
            if row["present"] and row["address"] in waiting.results[host]
        ]
