"""Keeps a controller from erasing a drive that another host still answers for.

Drives get carried between hosts, and the host that finds one knows nothing of it.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from nova_pcicare import errors, text
from nova_pcicare.devices.commands.confirmation import Effect
from nova_pcicare.devices.commands.hosts import HostCommand

#: With 20 characters each, well within the limit on a request's size.
_SERIALS_IN_A_REQUEST = 2000


def objections(
    command: HostCommand, at_risk: Sequence[Effect]
) -> Iterator[tuple[str, Mapping[str, Any], str]]:
    """Yield the host, the planned effect and the reason for each drive to spare."""
    serials = sorted({effect["serial"] for _, effect in at_risk if effect["serial"]})
    if not (serials and command.others):
        return
    wanted = _wanted_by_each_host(command, serials)
    for host, effect in at_risk:
        serial = effect["serial"]
        for other in sorted(wanted.get(serial, {}).keys() - {host})[:1]:
            line = (
                f"Drive {serial} in {effect['address']} is on the books of {other}: "
                f"{wanted[serial][other]}. Put it back, or give it up there: "
                f"'nova-pcicare device unhold {serial} --host {other}' ends a hold, "
                f"and 'nova-pcicare device retire {serial} --as moved --host {other}' "
                f"a server's claim. If that is another drive, run this command on "
                f"{host} itself."
            )
            yield host, effect, text.one_line(line)


def _wanted_by_each_host(
    command: HostCommand, serials: list[str]
) -> dict[str, dict[str, str]]:
    """Map a serial number to each host that wants that drive kept, and to why."""
    assert command.others
    hosts, silent = command.others.everyone(), set()
    wanted: dict[str, dict[str, str]] = {}
    for start in range(0, len(serials), _SERIALS_IN_A_REQUEST):
        batch = serials[start : start + _SERIALS_IN_A_REQUEST]
        asked = {host: {"serials": batch} for host in hosts.services}
        for host, answer in list(hosts.ask("wanted", asked)):
            if isinstance(answer, errors.NotHere):
                continue
            if isinstance(answer, errors.PciCareError):
                silent.add(host)
                answer = hosts.wanted_without_asking(host, batch)
            for serial, why in answer.items():
                wanted.setdefault(serial, {})[host] = why
    if silent:
        names = text.one_line(", ".join(sorted(silent)))
        command.warn(f"Nova and placement were asked in place of these hosts: {names}")
    return wanted
