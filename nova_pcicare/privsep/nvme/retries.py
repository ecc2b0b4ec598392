"""Sends a command again when the drive asks for that, as the kernel does its own."""

from __future__ import annotations

from collections.abc import Callable
import time
from typing import Any

from nova_pcicare.hardware.nvme import port

PAUSES = (0.02, 0.04, 0.08, 0.16, 0.32)


class RetryingPort:
    def __init__(self, link: port.Port) -> None:
        self._link = link

    def __getattr__(self, name: str) -> Any:
        return getattr(self._link, name)

    def admin(self, command: port.Command) -> port.Completion:
        return submit(self._link.admin, command)

    def io(self, command: port.Command) -> port.Completion:
        return submit(self._link.io, command)


def submit(
    send: Callable[[port.Command], port.Completion], command: port.Command
) -> port.Completion:
    for pause in PAUSES:
        try:
            return send(command)
        except port.NotNow:
            time.sleep(pause)
    try:
        return send(command)
    except port.NotNow as error:
        # Some drives answer so to whatever they lack.
        if error.status == port.Status.INTERNAL_ERROR:
            raise port.CommandFailed(command.name, error.status) from error
        raise
