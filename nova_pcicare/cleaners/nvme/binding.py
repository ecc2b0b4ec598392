"""Borrows a drive for the ``nvme`` driver, and gives it back as it was bound."""

from __future__ import annotations

from collections.abc import Iterator
import contextlib
import json
import pathlib

from oslo_log import log as logging

from nova_pcicare import errors
from nova_pcicare.cleaners import base
from nova_pcicare.cleaners.nvme.drive import Drive
from nova_pcicare.hardware import durable

LOG = logging.getLogger(__name__)


@contextlib.contextmanager
def in_state_dir() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise base.HostFault(
            "state_dir", f"[pcicare] state_dir cannot be used: {error}."
        ) from error


@contextlib.contextmanager
def borrowed(drive: Drive, record: pathlib.Path) -> Iterator[None]:
    """Hold the drive open. ``record`` keeps its binding over a crash."""
    with in_state_dir():
        original = _recall(record) or _remember(record, drive.do.binding())

    def give_back() -> None:
        drive.do.bind(*original)
        with in_state_dir():
            record.unlink()

    try:
        drive.do.open()
        yield
    except base.Interrupted:
        # Rebinding takes too long for a service that stops. The record stays.
        with contextlib.suppress(errors.PciCareError):
            drive.do.close()
        raise
    except Exception:
        try:
            give_back()
        except errors.PciCareError as error:
            LOG.warning(
                "Drive %s gets its driver back after its next clean: %s",
                record.name,
                error,
            )
        raise
    give_back()


def _recall(record: pathlib.Path) -> tuple[str, str] | None:
    try:
        driver, override = json.loads(record.read_text())
    except FileNotFoundError:
        return None
    except (ValueError, TypeError) as error:
        raise base.HostFault(
            "state_dir",
            f"{record} is damaged. Bind the drive as it should be, and delete it.",
        ) from error
    return driver, override


def _remember(record: pathlib.Path, binding: tuple[str, str]) -> tuple[str, str]:
    record.parent.mkdir(exist_ok=True)
    durable.replace(record, json.dumps(binding).encode())
    return binding
