"""``nova-pcicare device qualify``: asks for the trials, follows them, and reports."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterator, Mapping
import functools
import json
import time
from typing import Any

from nova_pcicare import errors, text
from nova_pcicare.commands import argument, flag, one_of
from nova_pcicare.conf import nvme
from nova_pcicare.conf.choices import plain
from nova_pcicare.devices.commands import confirmation
from nova_pcicare.devices.commands.confirmation import Effect
from nova_pcicare.devices.commands.hosts import DEVICE
from nova_pcicare.devices.commands.requesting import Request, progress_bar, why
from nova_pcicare.devices.operations.host_ledger import NOT_RUNNING
from nova_pcicare.devices.rules.drive import Stage

_POLL_INTERVAL = 0.2
_PENDING = (Stage.WAITING.value, Stage.RUNNING.value)


def _method(typed: str) -> str:
    return plain(typed).replace(" ", "-")


class Qualify(Request):
    """ERASE a held NVMe drive by each method that it has, and say which work.

    For each method that the drive advertises, it writes a pattern to every block,
    erases, and reads every block back. It then detaches the namespaces, changes an
    LBA format, and restores the layout. It exits with 1 if it could not run, or if
    no method works.

    Nova-compute does the work under the rules for any erase, and carries on if you
    interrupt the command or restart the service. Holding the drive again or
    releasing it ends the work, and drops the report. A quarantined drive can be
    qualified once it also has a hold. Under observe_only the request is refused.
    """

    verb = "qualify"
    arguments = [
        DEVICE,
        why("--reason"),
        one_of(
            argument(
                "--confirm",
                "The drive's serial number, in place of typing it when asked.",
                metavar="SERIAL",
            ),
            flag("--show", "Follow the latest qualification, or print its report."),
        ),
        argument(
            "--method",
            "Try only this method; may be repeated.",
            action="append",
            type=_method,
            choices=nvme.METHODS,
        ),
        flag(
            "--recreate-namespaces",
            "Also delete its namespaces and create them again. They get new GUIDs, "
            "and some models give back up to 1 percent less.",
        ),
        flag("--no-wait", "Leave the request, and return."),
        argument(
            "--json",
            "The same as -f json.",
            action="store_const",
            dest="formatter",
            const="json",
        ),
    ]

    def say(self, line: str) -> None:
        """Keep standard output for the report."""
        self.warn(line)

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        host, found = self.ask_about(parsed_args.device, "locate")
        self.hosts = [host]
        latest = functools.partial(
            self.ask_host, host, "progress", drive_id=found["drive_id"]
        )
        drive = latest()
        address = drive["address"]
        if drive["qualification"] in _PENDING and not parsed_args.show:
            self.say(f"{address} is already being qualified.")
        elif not parsed_args.show:
            self._ask(drive, parsed_args)
            drive = latest()
        if not drive["request"]:
            raise errors.PciCareError(
                f"{address} has no qualification since its hold. Leave out "
                "--show to start one."
            )
        self.result = {"address": address, "qualification": drive["qualification"]}
        if parsed_args.no_wait:
            return
        self.result = report = self._follow(drive, latest)
        if not self.as_json:
            print(*_lines(report), sep="\n", file=self.app.stdout)
        self.say(
            f"{address} is still held. 'nova-pcicare device release' cleans and "
            "offers it."
        )
        if not report["settings"]:
            raise errors.PciCareError("No method that was tried erases this drive.")

    def _ask(self, drive: Mapping[str, Any], arguments: argparse.Namespace) -> None:
        details = {
            "methods": arguments.method or [],
            "recreate": arguments.recreate_namespaces,
        }
        # Its refusals come before the question.
        self.plan(arguments, serial=drive["serial"] or "", **details)
        typed = self._prompt(drive) if arguments.confirm is None else arguments.confirm
        _, answers = self.submit(arguments, serial=typed, **details)
        self.conclude(answers, arguments)

    def review(self, effects: list[Effect], arguments: argparse.Namespace) -> None:
        """Its serial number was the answer, so there is no second question."""
        confirmation.announce(self, effects, everything=False)

    def _prompt(self, drive: Mapping[str, Any]) -> str:
        line = "{address} has drive {serial}, held: {hold}."
        line += " Its last server was {server_uuid}." * bool(drive["server_uuid"])
        self.say(line.format(**drive))
        self.say("This DESTROYS ALL DATA on it, and fills it once for each method.")
        if not self.app.stdin.isatty():
            raise errors.PciCareError("To go on, give its serial number in --confirm.")
        self.say("Type its serial number to go on:")
        return str(self.app.stdin.readline())

    def _follow(self, asked: Any, latest: Callable[[], Any]) -> Mapping[str, Any]:
        drive, address = asked, asked["address"]
        try:
            with progress_bar(self.app.stderr) as bar:
                while drive["qualification"] in _PENDING:
                    if not drive["service_running"]:
                        raise errors.PciCareError(
                            f"{NOT_RUNNING}. The qualification goes on when it "
                            "starts; follow it with --show."
                        )
                    bar.n = drive["progress"] or 0
                    waits = drive["noted_wait"] and f"waiting for {drive['noted_wait']}"
                    bar.set_description_str(waits or "qualifying")
                    time.sleep(_POLL_INTERVAL)
                    drive = latest()
                    if (drive["request"] or {}).get("id") != asked["request"]["id"]:
                        raise errors.PciCareError(
                            "The qualification was withdrawn. See 'nova-pcicare "
                            f"device history {address}'."
                        )
                bar.update(1 - bar.n)
        except KeyboardInterrupt:
            raise errors.PciCareError(
                "The qualification goes on. Follow it with --show, or stop it with "
                f"'nova-pcicare device hold {address}'."
            ) from None
        ended = drive["request"]
        if "report" not in ended:
            raise errors.PciCareError(f"The qualification failed: {ended['reason']}")
        return dict(ended["report"])


def _lines(report: Mapping[str, Any]) -> Iterator[str]:
    profile = report["profile"]
    yield text.one_line(f"{profile['model']}, firmware {profile['firmware']}")
    yield f"\n{'trial':20}{'works':7}{'level':7}{'erase s':>9}{'total s':>9}  detail"
    for trial in report["trials"]:
        yield text.one_line(
            f"{trial['name']:20}{'yes' if trial['works'] else 'NO':7}"
            f"{trial.get('level', ''):7}{trial.get('erase_seconds', ''):>9}"
            f"{trial['seconds']:>9}  {trial['detail']}"
        )
    if report["settings"]:
        name = "{vendor_id}-{product_id}".format(**report["settings"])
        yield f"\nSettings for this model. Add {name} to [pcicare] kinds.\n"
        yield f"[pcicare:{name}]"
        yield from (f"{key} = {value}" for key, value in report["settings"].items())
    yield "\nIts profile, for a bug report or the simulator. It has no serial number.\n"
    yield json.dumps(profile)
