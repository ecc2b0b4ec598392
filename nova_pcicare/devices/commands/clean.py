"""``nova-pcicare device clean``"""

from __future__ import annotations

import argparse
import math
import time
from typing import Any

from nova_pcicare import errors, text
from nova_pcicare.commands import argument, flag, one_of
from nova_pcicare.devices.commands.hosts import DEVICE
from nova_pcicare.devices.commands.requesting import YES, Request, progress_bar, why
from nova_pcicare.devices.operations.host_ledger import NOT_RUNNING
from nova_pcicare.devices.rules import states

_POLL_INTERVAL = 0.1
_ON_THE_WAY = ("dirty", "cleaning", "clean")


class Clean(Request):
    """Erase a device now: skip its erase_delay or retry wait, or clean it again."""

    verb = "clean"
    arguments = [
        DEVICE,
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
        why("--reason"),
        YES,
    ]

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        if parsed_args.dry_run:
            answers = self.ask("rehearse_clean", device=parsed_args.device)
            answers.require_result()
            for host, lines in answers.results.items():
                self.result.append({"host": host, "findings": lines})
                for line in lines:
                    self.say(line if self.local else f"{host}: {line}")
            return
        done, answers = self.submit(parsed_args)
        timeout = math.inf if parsed_args.timeout is None else parsed_args.timeout
        deadline = time.monotonic() + timeout
        for (host, effect), row in zip(done, self.result) if parsed_args.wait else ():
            row["state"] = self._wait_until_clean(host, effect, deadline)
            self.say(f"{self.where(host, effect['address'])} is clean.")
        self.conclude(answers, parsed_args)

    def _wait_until_clean(self, host: str, effect: Any, deadline: float) -> Any:
        """Return the state in which it then is."""
        where = self.where(host, effect["address"])
        with progress_bar(self.app.stderr) as bar:
            while True:
                now = self.ask_host(host, "progress", drive_id=effect["drive_id"])
                # A server may take it between two of our polls.
                gone_on = now["state"] in ("in-use", states.RETIRED)
                if now["offered"] or (gone_on and now["cleaned"] != effect["cleaned"]):
                    bar.update(1 - bar.n)
                    return now["state"]
                doing = now["state"]
                if now["noted_wait"]:
                    doing += f", waiting for {now['noted_wait']}"
                if now["state"] not in _ON_THE_WAY:
                    reason = now["hold"] or now["failure"] or now["waiting_for"]
                    raise errors.PciCareError(
                        text.one_line(f"{where} is {now['state']}: {reason}")
                    )
                if not now["service_running"]:
                    raise errors.PciCareError(f"{NOT_RUNNING}. Start it.")
                if time.monotonic() > deadline:
                    raise errors.PciCareError(
                        f"Timed out waiting for {where}: it is {doing}."
                    )
                bar.n = now["progress"] or 0
                bar.set_description_str(doing)
                time.sleep(_POLL_INTERVAL if self.local else 5 * _POLL_INTERVAL)
