"""``nova-pcicare capacity``"""

from __future__ import annotations

import argparse
import collections
import time
from typing import Any

from cliff import lister

from nova_pcicare import commands
from nova_pcicare.devices.commands.remembered import Remembering
from nova_pcicare.devices.ledger import certificate
from nova_pcicare.devices.rules import states

_STATES = [state for state in states.SHOWN if state != states.State.UNMANAGED.value]
_STATES += [states.DEPARTED, states.UNPROTECTED]
COLUMNS = ["resource_class", *_STATES, "next_back", "last_back", "no_estimate"]
COLUMNS += ["hosts_not_counted"]


class Capacity(Remembering, commands.FleetListing, lister.Lister):
    """Count the drives of each resource class by state, and say when they are back.

    next_back and last_back say when the first and the last of the drives that are
    being erased, delayed or given back should be clean. They are estimated from
    the delay that is left, the cleaner's progress and earlier cleans. no_estimate
    counts the drives that wait for something else, or for which nothing shows how
    long they take.

    unprotected counts devices without a cleaner, or under observe_only.
    """

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        answers, now = self.ask("capacity"), time.time()
        counts: dict[str, Any] = collections.defaultdict(collections.Counter)
        back_in: dict[str, list[Any]] = collections.defaultdict(list)
        for classes in answers.results.values():
            for name, entry in classes.items():
                counts[name].update(entry["states"])
                back_in[name] += entry["back_in"]
        rows = []
        for name in sorted(counts):
            times = sorted(
                certificate.timestamp(now + seconds)
                for seconds in back_in[name]
                if seconds is not None
            )
            rows.append(
                {"resource_class": name}
                | {state: counts[name][state] for state in _STATES}
                | {
                    "next_back": min(times, default=None),
                    "last_back": max(times, default=None),
                    "no_estimate": back_in[name].count(None),
                    "hosts_not_counted": len(answers.failures),
                }
            )
        self.unanswered = answers.none_from(self.hosts)
        for line in answers.describe_failures():
            self.warn(f"Not counted: {line}")
        return commands.table(COLUMNS, rows, parsed_args.formatter)
