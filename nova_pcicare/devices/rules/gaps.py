"""The one rule for every time in which a drive was out of our sight.

After a gap, contents are unknown unless evidence shows that they are unchanged.
``evidence`` finds the gaps. One is opened when it is noticed, and closed once the
drive has been identified and any seal on it has been read.
"""

from __future__ import annotations

from dataclasses import replace

from nova_pcicare.cleaners.base import WriteCounters
from nova_pcicare.devices.rules import lifecycle
from nova_pcicare.devices.rules.contents import Exposure, Gap, Unknown
from nova_pcicare.devices.rules.drive import Become, Drive, Hold, Inspect
from nova_pcicare.devices.rules.states import State


def opened(drive: Drive, gap: Gap) -> Drive:
    """Note a gap, and drop what was decided for the contents from before it."""
    if drive.gap:
        worse = gap if gap.exposure > drive.gap.exposure else drive.gap
        gap = replace(worse, wanted=gap.wanted or drive.gap.wanted)
    if gap == drive.gap or not gap.exposure:
        return replace(drive, gap=gap)
    return replace(
        drive,
        gap=gap,
        # A sanitize that a checkpoint remembers may be older than the data.
        attempt=replace(drive.attempt, checkpoint=None),
        orders=replace(drive.orders, trust=None),
        qualification=None,
        pristine=drive.pristine and gap.exposure < Exposure.AWAY and not gap.wanted,
    )


def is_unchanged(drive: Drive, gap: Gap, counters: WriteCounters | None) -> bool:
    if gap.exposure is Exposure.USED or drive.seal.shows_written(counters):
        return False
    if gap.exposure is Exposure.NONE or drive.seal.shows_unchanged(counters):
        return True
    # Data on a drive that stayed in its host keeps its owner, or no server would
    # start after a power cut. A drive that is to pass for empty needs its seal.
    stayed = gap.exposure is Exposure.UNWATCHED and not gap.wanted
    return stayed and (drive.contents.has_data or drive.attempt.began)


def closed(drive: Drive, counters: WriteCounters | None) -> Become:
    """Judge the drive's gap. ``counters`` were read after it, if they could be."""
    gap, drive = drive.gap, replace(drive, gap=None)
    if gap is None or is_unchanged(drive, gap, counters):
        sealed = gap and gap.exposure and drive.seal.shows_unchanged(counters)
        return Become(drive, "its seal shows that it is unchanged" if sealed else "")
    why = gap.why
    if written := drive.seal.shows_written(counters):
        why += ", and its counters show writes"
    if written or gap.exposure >= Exposure.AWAY:
        # Its two ends say nothing of what lies between them.
        drive = replace(drive, seal=replace(drive.seal, fingerprint=None))
    wanted = gap.wanted or (drive.give_back and not drive.claimed_at)
    drive = replace(lifecycle.distrusted(drive, why), pristine=False)
    if drive.state in (State.HELD, State.QUARANTINED):
        return Become(drive, f"its contents are unknown: {why}")
    if wanted:
        why += ", so it may have data that someone wants"
        return Become(lifecycle.held(drive, drive.hold or Hold(why)), why)
    drive = replace(drive, inspect=Inspect.FIRST)
    return Become(drive, f"its contents are unknown: {why}")


def unconfirmed(drive: Drive) -> str | None:
    """Say why the drive's own server may not start on it, if its contents are why."""
    if not (drive.claimed_at and isinstance(drive.contents, Unknown)):
        return None
    return (
        f"{drive.name} in slot {drive.claimed_at} may no longer hold just the data of "
        f"server {drive.server_uuid}: {drive.contents.why}. Find out where it has "
        f"been. If the server may have it, run 'nova-pcicare device confirm "
        f"{drive.claimed_at}'"
    )
