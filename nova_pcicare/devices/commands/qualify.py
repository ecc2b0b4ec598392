"""``nova-pcicare device qualify``: asks for the trials, follows them, and reports."""

from __future__ import annotations

import argparse
from collections.abc import Iterator, Mapping
import json
import time
from typing import Any

from nova_pcicare import errors, text
from nova_pcicare.commands import argument, flag, one_of
from nova_pcicare.conf import nvme
from nova_pcicare.conf.choices import plain
from nova_pcicare.devices.commands import actions, host_ledger
from nova_pcicare.devices.rules import qualification, requests
from nova_pcicare.devices.rules.record import Record

_POLL_INTERVAL = 0.2


def _method(typed: str) -> str:
    return plain(typed).replace(" ", "-")


class Qualify(actions.DeviceRequest):
    """ERASE a held NVMe drive by each method that it has, and say which work."""

    arguments = [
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
            "and some models give back up to 1%% less.",
        ),
        flag("--no-wait", "Leave the request, and return."),
        flag("--json", "Print the report as JSON."),
    ]

    def say(self, line: str) -> None:
        """Keep standard output for the report."""
        print(text.one_line(line), file=self.app.stderr, flush=True)

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        with self.ledger.reading() as tables:
            record = host_ledger.find(tables, parsed_args.device)
        if qualification.is_pending(record) and not parsed_args.show:
            self.say(f"{record.address} is already being qualified.")
        elif not parsed_args.show:
            record = self._ask(record, parsed_args)
        if record.qualification is None:
            raise errors.PciCareError(
                f"{record.address} has no qualification since its hold. Leave out "
                "--show to start one."
            )
        if parsed_args.no_wait:
            return
        report = self._follow(record)
        lines = [json.dumps(report, indent=2)] if parsed_args.json else _lines(report)
        print(*lines, sep="\n", file=self.app.stdout)
        self.say(
            f"{record.address} is still held. 'nova-pcicare device release' cleans "
            "and offers it."
        )
        if not report["settings"]:
            raise errors.PciCareError("No method that was tried erases this drive.")

    def _ask(self, record: Record, arguments: argparse.Namespace) -> Record:
        if self.settings.observe_only:
            raise errors.PciCareError(
                "Nothing is erased while [pcicare] observe_only is set. Switch it off."
            )
        requests.require_qualifiable(record)
        typed = self._prompt(record) if arguments.confirm is None else arguments.confirm
        details = typed, arguments.method or (), arguments.recreate_namespaces
        return self.submit_one(record.address, requests.qualify, *details)

    def _prompt(self, record: Record) -> str:
        tenant = f" Its last server was {record.server_uuid}." * bool(
            record.server_uuid
        )
        self.say(f"{record.address} has {record.name}, held: {record.hold}.{tenant}")
        self.say("This DESTROYS ALL DATA on it, and fills it once for each method.")
        if not self.app.stdin.isatty():
            raise errors.PciCareError("To go on, give its serial number in --confirm.")
        self.say("Type its serial number to go on:")
        return str(self.app.stdin.readline())

    def _follow(self, asked: Record) -> Mapping[str, Any]:
        try:
            with actions.progress_bar(self.app.stderr) as bar:
                while qualification.is_pending(record := self._latest(asked)):
                    if not self.service_runs:
                        raise errors.PciCareError(
                            f"{host_ledger.NOT_RUNNING}. The qualification goes on "
                            "when it starts; follow it with --show."
                        )
                    bar.n = record.progress or 0
                    waits = record.waiting_for and f"waiting for {record.waiting_for}"
                    bar.set_description_str(waits or "qualifying")
                    time.sleep(_POLL_INTERVAL)
                bar.update(1 - bar.n)
        except KeyboardInterrupt:
            raise errors.PciCareError(
                "The qualification goes on. Follow it with --show, or stop it with "
                f"'nova-pcicare device hold {asked.address}'."
            ) from None
        ended = record.qualification or {}
        if "report" not in ended:
            raise errors.PciCareError(f"The qualification failed: {ended['reason']}")
        return dict(ended["report"])

    def _latest(self, asked: Record) -> Record:
        """Return the drive's record, in whichever slot it now is."""
        wanted = (asked.qualification or {})["id"]
        with self.ledger.reading() as tables:
            for record in tables.drives().all():
                if qualification.stage(record) and (
                    (record.qualification or {})["id"] == wanted
                ):
                    return record
        raise errors.PciCareError(
            "The qualification was withdrawn. See 'nova-pcicare device history "
            f"{asked.address}'."
        )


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
