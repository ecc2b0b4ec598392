"""Keeps a controller from erasing a drive that another host still answers for.

Drives get carried between hosts, and the host that finds one knows nothing of it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from nova_pcicare import errors, text
from nova_pcicare.devices.commands.hosts import Answers

if TYPE_CHECKING:
    from nova_pcicare.devices.commands.other_hosts import OtherHosts


def objections(
    plans: Answers, everyone: Callable[[], OtherHosts], warn: Callable[[str], None]
) -> Iterator[tuple[str, dict[str, Any], str]]:
    """Yield the host, the planned effect and the reason for each drive to spare."""
    strangers = [
        (host, effect)
        for host, plan in plans.results.items()
        for effect in plan["effects"]
        if effect.get("gives_up_unknown") and effect.get("serial")
    ]
    if not strangers:
        return
    serials = sorted({effect["serial"] for _, effect in strangers})
    hosts, wanted, silent = everyone(), {}, []
    asked = {host: {"serials": serials} for host in hosts.services}
    for host, answer in list(hosts.ask("wanted", asked)):
        if isinstance(answer, errors.NotHere):
            continue
        if isinstance(answer, errors.PciCareError):
            silent.append(host)
            answer = hosts.wanted_without_asking(host, serials)
        wanted[host] = answer
    if silent:
        names = text.one_line(", ".join(sorted(silent)))
        warn(f"Nova and placement were asked in place of these hosts: {names}")
    for host, effect in strangers:
        serial = effect["serial"]
        for other in sorted(wanted.keys() - {host}):
            if serial in wanted[other]:
                line = (
                    f"Drive {serial} in {effect['address']} is on the books of {other}"
                    f": {wanted[other][serial]}. Put it back, or run 'nova-pcicare "
                    f"device retire {serial} --as moved --host {other}' first. If "
                    f"that is another drive, run this command on {host} itself."
                )
                yield host, effect, text.one_line(line)
                break
