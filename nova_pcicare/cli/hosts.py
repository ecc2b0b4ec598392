"""``nova-pcicare host list``"""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING, Any

from cliff import lister

from nova_pcicare import commands, errors
from nova_pcicare.devices.ledger import certificate

if TYPE_CHECKING:
    from nova_pcicare.boundary import cells

COLUMNS = ["host", "service", "cell", "state", "release", "nova", "parts", "mode"]
COLUMNS += ["paused", "last_pass", "note"]
_ANSWERED = ("up", "no-hooks")
_API = "nova-osapi_compute"
_NO_RPC = "It has no RPC server. Run 'nova-pcicare-status upgrade check' there."
_NO_HOOKS = "It lacks the controller hooks, or has an earlier release of them."


class List(commands.FleetListing, lister.Lister):
    """List nova's services in every cell, and what each runs of the plugin.

    last_pass is a service's last check of its devices, or its last poll of Ironic.
    A conductor or scheduler without the controller hooks has the state no-hooks,
    and logs one RPC error each time that it is asked.

    The API has no RPC server, so its state is not-asked. So is that of a service
    on a broker which this nova.conf does not name. The API's nova.conf reaches
    them all.
    """

    arguments = [commands.REPLY_TIMEOUT]

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        # Here, since cliff imports every command for each one that is run.
        from nova_pcicare.boundary import cells, remote

        found = cells.Cells(self.app.conf)
        for cell, cause in found.unreadable.items():
            self.warn(f"Controllers of cell {cell} are left out: {cause}")
        rows = [
            _row(service, {"state": "not-asked", "note": _NO_RPC})
            for service in found.services
            if service.binary == _API
        ]
        answering = [s for s in found.services if s.binary in remote.TOPICS]
        asked: Any = {service: {} for service in answering if service.reachable}
        services = remote.Remote(self.app.conf)
        answers = [
            *((s, errors.OtherBroker()) for s in answering if not s.reachable),
            *services.ask("status", asked, parsed_args.reply_timeout),
        ]
        rows += [_row(service, _said(service, said)) for service, said in answers]
        answered = any(row["state"] in _ANSWERED for row in rows)
        self.unanswered = bool(answers) and not answered
        rows.sort(key=lambda row: (row["service"], row["host"], row["cell"]))
        return commands.table(COLUMNS, rows, parsed_args.formatter)


def _said(service: cells.Service, answer: Any) -> dict[str, Any]:
    if isinstance(answer, errors.Unsupported) and service.binary != "nova-compute":
        return {"state": "no-hooks", "note": _NO_HOOKS}
    if isinstance(answer, errors.PciCareError):
        return {"state": answer.code, "note": str(answer)}
    last_pass = answer.get("last_pass") and certificate.timestamp(answer["last_pass"])
    return {**answer, "state": "up", "last_pass": last_pass}


def _row(service: cells.Service, said: dict[str, Any]) -> dict[str, Any]:
    names = {"host": service.host, "service": service.binary, "cell": service.cell}
    return dict.fromkeys(COLUMNS) | said | names
