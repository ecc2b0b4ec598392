"""``nova-pcicare device list|show|history|certificate``"""

from __future__ import annotations

import argparse
from typing import Any

from cliff import lister, show

from nova_pcicare import commands, errors
from nova_pcicare.commands import argument, number_up_to, state_filter
from nova_pcicare.devices.commands.host_ledger import DEVICE, HostCommand, find
from nova_pcicare.devices.rules import certificate, qualification
from nova_pcicare.devices.rules.record import Record
from nova_pcicare.devices.rules.states import State

LIST_COLUMNS = ("address", "state", "serial", "server_uuid", "since", "waiting_for")
HISTORY_COLUMNS = ("time", "address", "state", "server_uuid", "note")
MOST_ENTRIES = 100_000


def describe(record: Record) -> dict[str, Any]:
    return {
        "address": record.address,
        "state": record.state.value,
        "since": certificate.timestamp(record.since),
        "waiting_for": _waiting_for(record),
        "present": record.present,
        "serial": record.serial or None,
        "provider_uuid": record.provider_uuid,
        "cleaner": record.cleaner,
        "server_uuid": record.server_uuid,
        "project_id": record.project_id,
        "claimed_at": record.claimed_at,
        "cause": record.cause.value if record.cause else None,
        "delay_served": int(record.delay_served),
        "hold": record.hold,
        "hold_requested": record.hold_requested,
        "attempts": record.attempts,
        "failure": record.failure,
        "host_fault": record.host_fault,
        "failed_migration": record.failed_migration,
        "progress": record.progress,
        "traits": list(record.traits),
        "baseline": record.baseline,
        "qualification": qualification.stage(record),
    }


def _waiting_for(record: Record) -> str | None:
    """Fill in what the service has not noted, as when it is down."""
    if record.waiting_for:
        return record.waiting_for
    if record.available and record.offered:
        return None
    if qualification.is_pending(record):
        return "its qualification to end"
    return {
        State.IN_USE: "its server to leave",
        State.CLEANING: "its clean to end",
        State.HELD: f"'nova-pcicare device release'; it is held: {record.hold}",
    }.get(record.state, "nova-compute to process it")


class List(HostCommand, lister.Lister):
    """List this host's one-time-use devices and what each waits for."""

    arguments = [state_filter(state.value for state in State)]

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        with self.ledger.reading() as tables:
            rows = map(describe, tables.records().values())
        states = parsed_args.state
        wanted = [row for row in rows if not states or row["state"] in states]
        return commands.table(LIST_COLUMNS, wanted, parsed_args.formatter)


class Show(HostCommand, show.ShowOne):
    """Show one device, and why it is not available if it is not."""

    arguments = [DEVICE]

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        with self.ledger.reading() as tables:
            record = find(tables, parsed_args.device, departed_too=True)
            row = describe(record) | {"paused": tables.paused}
        row["service_running"] = self.service_runs
        return commands.one(row, parsed_args.formatter)


class History(HostCommand, lister.Lister):
    """List what happened to one device, oldest first."""

    arguments = [
        DEVICE,
        argument(
            "--limit",
            "How many to show. Default: 50.",
            type=number_up_to(MOST_ENTRIES),
            default=50,
        ),
    ]

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        with self.ledger.reading() as tables:
            record = find(tables, parsed_args.device, departed_too=True)
            events = tables.events(record, parsed_args.limit)
        rows = [
            event | {"time": certificate.timestamp(event["time"])}
            for event in reversed(events)
        ]
        return commands.table(HISTORY_COLUMNS, rows, parsed_args.formatter)


class Certificate(HostCommand, show.ShowOne):
    """Print the record of a device's latest clean."""

    arguments = [
        DEVICE,
        argument(
            "--server",
            "Print the clean that erased this server's data instead.",
            metavar="UUID",
        ),
    ]

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        server = parsed_args.server and parsed_args.server.strip().lower()
        with self.ledger.reading() as tables:
            record = find(tables, parsed_args.device, departed_too=True)
            found = tables.certificates(record, MOST_ENTRIES if server else 1)
        for proof in found:
            if not server or proof["server_uuid"] == server:
                return commands.one(proof, parsed_args.formatter)
        raise errors.PciCareError(
            f"The ledger has no matching certificate for {record.address}. "
            f"See 'nova-pcicare device history {record.address}'."
        )
