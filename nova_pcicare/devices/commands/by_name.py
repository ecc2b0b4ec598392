"""Lets servers and projects be given by name, where nova's databases are at hand."""

from __future__ import annotations

import abc
import argparse
from collections.abc import Callable, Mapping
import functools
import re
from typing import TYPE_CHECKING, Any

from nova_pcicare import errors, text
from nova_pcicare.commands import Command
from nova_pcicare.hardware import pci_address

if TYPE_CHECKING:
    from nova_pcicare.boundary.names import Names

#: Nova's and keystone's limits are no higher.
_LONGEST_NAME = 255


class TakesNames(Command):
    """Replaces each name among its arguments by an ID, before ``take_action``."""

    def run(self, parsed_args: argparse.Namespace) -> Any:
        finders = {"server": self._server, "project": self._project}
        # With an archive, no host can say whether a name is a serial number.
        if not getattr(parsed_args, "archive", None):
            finders |= {"device": self._device, "devices": self._device}
        for argument, find in finders.items():
            given = getattr(parsed_args, argument, None)
            if isinstance(given, list):
                setattr(parsed_args, argument, [_as_id(each, find) for each in given])
            elif given:
                setattr(parsed_args, argument, _as_id(given, find))
        return super().run(parsed_args)

    @abc.abstractmethod
    def is_serial(self, name: str) -> bool:
        """Say if a drive has this serial number."""

    @functools.cached_property
    def _names(self) -> Names | None:
        try:
            if not self.app.conf.api_database.connection:
                return None
        except errors.PciCareError:  # A reader of the archive may not open nova.conf.
            return None
        # Here, so that a command on a compute host does not pay for its imports.
        from nova_pcicare.boundary.names import Names

        return Names(self.app.conf)

    def _device(self, name: str) -> str:
        """A tenant can call a server anything, so a drive's own names come first."""
        if pci_address.parse(name) or not self._names:
            return name
        found = self._names.servers(name)
        if not found or self.is_serial(name):
            return name
        return self._only("server", name, found)

    def _server(self, name: str) -> str:
        return self._only(
            "server", name, self._names.servers(name) if self._names else {}
        )

    def _project(self, name: str) -> str:
        found = {}
        if self._names:
            found = self._names.projects_of_servers(name)
            try:
                found |= self._names.projects_in_keystone(name)
            except errors.PciCareError as error:
                self.warn(f"Keystone was not searched, only nova's records: {error}")
        return self._only("project", name, found)

    def _only(self, kind: str, name: str, found: Mapping[str, str]) -> str:
        if self._names and self._names.unread:
            cell, cause = min(self._names.unread.items())
            raise errors.PciCareError(
                text.one_line(
                    f"Cell {cell} may have a {kind} called '{name}', and cannot be "
                    f"read: {cause}. Give the {kind}'s ID."
                )
            )
        if len(found) > 1:
            lines = [f"Several {kind}s are called '{name}'. Give the ID of one:"]
            lines += sorted(f"  {each} {about}" for each, about in found.items())
            raise errors.PciCareError("\n".join(map(text.one_line, lines)))
        if not found:
            why = (
                f"no {kind} is known by that name"
                if self._names
                else "only a controller's nova.conf can look up a name"
            )
            self.warn(f"'{name}' is taken for an ID: {why}.")
            return name
        (only,) = found
        if only != name:
            self.warn(f"'{name}' is {kind} {only}.")
        return only


def _as_id(typed: str, find: Callable[[str], str]) -> str:
    name = typed.strip()
    is_id = re.fullmatch(r"[0-9a-fA-F]{32,}", name.replace("-", ""))
    return find(name) if 0 < len(name) <= _LONGEST_NAME and not is_id else typed
