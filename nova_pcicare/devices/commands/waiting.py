"""Follows cleans through the ledger, until they end or stop."""

import math
import time
from typing import TextIO

from nova_pcicare import errors, text
from nova_pcicare.devices.commands import host_ledger
from nova_pcicare.devices.rules.states import State
from nova_pcicare.hardware import writer_lock

STOP_TIMEOUT = 30
_POLL_INTERVAL = 0.1
_ON_THE_WAY = (State.DIRTY, State.CLEANING, State.CLEAN)


def until_erases_stop(host: host_ledger.HostLedger) -> list[str]:
    """Wait for cleans that were decided before a pause. Return any that go on."""
    deadline = time.monotonic() + STOP_TIMEOUT
    while True:
        with host.ledger.reading() as tables:
            records = tables.records().values()
        cleaning = [r.address for r in records if r.state is State.CLEANING]
        if not host.service_runs:
            # The record is left from a kill, which the cleaner may have outlived.
            lock = host.settings.lock_path
            cleaning = [at for at in cleaning if writer_lock.is_held(lock(at))]
        if not cleaning or time.monotonic() > deadline:
            return cleaning
        time.sleep(_POLL_INTERVAL)


def until_clean(
    host: host_ledger.HostLedger, address: str, timeout: float | None, stream: TextIO
) -> None:
    # Here, so that the read-only commands do not pay for its import.
    import tqdm

    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    with host.ledger.reading() as tables:
        earlier = tables.certificates(host_ledger.find(tables, address), 1)
    shape = "{desc} {percentage:3.0f}%|{bar}| {elapsed}"
    with tqdm.tqdm(total=1, file=stream, bar_format=shape, disable=None) as bar:
        while True:
            with host.ledger.reading() as tables:
                record = host_ledger.find(tables, address)
                proofs = tables.certificates(record, 1)
            # A server may take it between two of our looks.
            retaken = record.state is State.IN_USE and proofs != earlier
            if retaken or (record.offered and record.available):
                bar.update(1 - bar.n)
                return
            doing = record.state.value
            if record.waiting_for:
                doing += f", waiting for {record.waiting_for}"
            if record.state not in _ON_THE_WAY:
                why = text.one_line(record.hold or record.failure or record.waiting_for)
                raise errors.PciCareError(f"{address} is {record.state.value}: {why}")
            if not host.service_runs:
                raise errors.PciCareError(f"{host_ledger.NOT_RUNNING}. Start it.")
            if time.monotonic() > deadline:
                raise errors.PciCareError(
                    f"Timed out waiting for {address}: it is {doing}."
                )
            bar.n = record.progress or 0
            bar.set_description_str(doing)
            time.sleep(_POLL_INTERVAL)
