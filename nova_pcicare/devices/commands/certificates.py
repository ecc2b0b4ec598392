"""``nova-pcicare device certificate``, and ``certificate keys``"""

from __future__ import annotations

import argparse
import re
from typing import Any

from cliff import lister, show
from oslo_utils import uuidutils

from nova_pcicare import commands, errors, text
from nova_pcicare.commands import argument
from nova_pcicare.devices.audit import last_word
from nova_pcicare.devices.audit.inquiry import INCOMPLETE
from nova_pcicare.devices.audit.records import Holding, holdings
from nova_pcicare.devices.audit.tenancies import ERASED, Tenancy
from nova_pcicare.devices.commands import audit
from nova_pcicare.devices.commands.records import RecordsCommand, warn_of_doubts
from nova_pcicare.devices.ledger import signing
from nova_pcicare.devices.ledger.entries import Query, is_erase
from nova_pcicare.devices.rules.events import Entry, Event


class Certificate(RecordsCommand, show.ShowOne):
    """Print the record of a device's latest clean, or of a server's.

    If a server had several drives, take the certificates' IDs from 'audit --server
    UUID --long'. If the drive has been used or erased since, or its contents are
    now unknown, the command says so. The certificate is still good for the data
    that was on the drive before.
    """

    arguments = [
        argument(
            "device",
            "PCI address, serial number, provider UUID, server UUID or certificate ID.",
            type=audit.name,
        ),
        argument(
            "--server",
            "Print the clean that erased this server's data instead.",
            type=audit.server,
            metavar="UUID",
        ),
        commands.flag("--html", "Print it as one HTML page."),
    ]
    by_server = False

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        self.proof = self._find(parsed_args.device, parsed_args.server)
        if not self.proof.get("signature"):
            self.warn("This certificate is unsigned.")
            self.proof["signature"] = None
        unheard = self.silent.copy() if self.by_server else {}
        self.objection = last_word.objection(self.proof, self._holdings())
        if not is_erase({"event": Event.ERASED} | self.proof):
            self.warn("NOT AN ERASE that counts: the drive's firmware had changed.")
        elif self.objection:
            self.warn(f"NOT THE DRIVE'S LAST WORD: {self.objection}.")
        self.silent = unheard  # Only a server can have another drive elsewhere.
        return commands.one(self.proof, parsed_args.formatter)

    def produce_output(
        self, parsed_args: argparse.Namespace, column_names: Any, data: Any
    ) -> Any:
        if not parsed_args.html:
            return super().produce_output(parsed_args, column_names, data)
        # Here, so that only a page pays for Jinja's import.
        from nova_pcicare.devices.audit import page

        self.app.stdout.write(
            page.of_certificate(self.proof, self.objection, self.as_of())
        )
        return 0

    def _holdings(self) -> list[Holding]:
        if self.archive:
            alike = self.proof.get("serial"), self.proof["host"]
            return self.archive.holdings("serial = ? OR host = ?", *alike)
        return [
            drive
            for host, present in self.heard("present")
            for drive in holdings(host, present)
        ]

    def _find(self, name: str, server: str | None) -> Entry:
        if re.fullmatch("[0-9a-f]{64}", name.lower()):
            return self._with_id(name.lower())
        if uuidutils.is_uuid_like(name) and not server:
            audited = self.inquire(Query(server=audit.server(name)))
            if audited.tenancies:
                self.by_server = True
                self.status = INCOMPLETE if audited.doubts else 0
                warn_of_doubts(self, audited.doubts)
                return self._after(audited.tenancies)
        if self.archive:
            return self._in_archive(name, server)
        host, answer = self.ask_about(name, "certificate", server=server)
        if answer["certificate"]:
            return dict(answer["certificate"])
        # After a give-back or a trust, the certificate names a later server.
        found = self.inquire(Query(server=server)).tenancies if server else []
        place = host, answer["address"]
        if here := [t for t in found if (t.last["host"], t.last["address"]) == place]:
            return self._after(here[-1:])
        raise errors.PciCareError(
            f"The ledger has no matching certificate for {answer['address']}. "
            f"See 'nova-pcicare device history {answer['address']}'."
        )

    def _in_archive(self, serial: str, server: str | None) -> Entry:
        assert self.archive
        query = Query(server=server, serials=[serial])
        if server and (found := self.inquire(query).tenancies):
            return self._after(found[-1:])
        for entry in () if server else reversed(self.archive.spans(query)):
            if entry["event"] == Event.ERASED and self.wanted(entry["host"]):
                return self._with_id(entry["id"])
        raise errors.PciCareError(
            f"The archive has no matching certificate for '{text.one_line(serial)}'. "
            "Give a serial number, a server's UUID or a certificate's ID."
        )

    def _after(self, found: list[Tenancy]) -> Entry:
        """Return the one certificate of these tenancies, if each has ended."""
        server = found[0].server_uuid
        see = f"See 'nova-pcicare audit --server {server} --long'."
        if waiting := [tenancy.outcome for tenancy in found if not tenancy.erase]:
            raise errors.PciCareError(
                f"Server {server} has data on {len(waiting)} drives that are not "
                f"erased ({', '.join(sorted(set(waiting)))}). {see}"
            )
        if len(found) > 1:
            raise errors.PciCareError(
                f"Server {server} has {len(found)} certificates. Name one by its ID. "
                f"{see}"
            )
        if found[0].outcome != ERASED:
            self.warn(f"The outcome for this server is {found[0].outcome}. {see}")
        return self._with_id((found[0].erase or {})["id"])

    def _with_id(self, entry_id: str) -> Entry:
        if self.archive:
            found = [self.archive.with_id(entry_id)]
        else:
            found = [entry for _, entry in self.heard("entry", entry_id=entry_id)]
        for entry in found:
            if entry and entry["event"] == Event.ERASED:
                if self.archive and (why := signing.flaw(entry)):
                    raise errors.PciCareError(
                        f"The archive's certificate {entry_id} is not valid: {why}."
                    )
                return entry
        unheard = "".join(f" {host}: {why}" for host, why in self.silent.items())
        raise errors.PciCareError(
            f"No certificate has the ID {entry_id}. Hosts prune old ones, which "
            f"--archive has if they were collected.{text.one_line(unheard)}"
        )


class Keys(RecordsCommand, lister.Lister):
    """List each host's public key. An archive also has their earlier ones."""

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        columns = ("host", "public_key", "first_used")
        found: list[tuple[Any, ...]]
        if self.archive:
            found = [row for row in self.archive.public_keys() if self.wanted(row[0])]
        else:
            found = sorted((*answer, None) for answer in self.heard("public_key"))
        rows = [dict(zip(columns, row)) for row in found]
        return commands.table(columns, rows, parsed_args.formatter)
