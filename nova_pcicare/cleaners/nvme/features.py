"""A drive's features: the settings that a tenant can change, and save."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
import contextlib
import dataclasses

from nova_pcicare.cleaners.nvme import methods
from nova_pcicare.cleaners.nvme.drive import Drive, optional
from nova_pcicare.cleaners.nvme.findings import Findings
from nova_pcicare.hardware.nvme import features, logs, pages, port

_FIXED = (port.Status.FEATURE_NOT_CHANGEABLE, port.Status.FEATURE_NOT_SAVEABLE)


@dataclasses.dataclass(frozen=True)
class Setting:
    feature: int
    #: Counted from 1 in the layout, since IDs can change. 0 is the controller.
    namespace: int
    sensor: int
    saved: bool
    value: int = 0
    #: In hex.
    data: str = ""

    def __str__(self) -> str:
        name = features.BY_ID[self.feature].name
        return f"{'saved ' if self.saved else ''}{name} ({self.feature:#04x})"


def read(drive: Drive) -> list[Setting]:
    """Return every setting that the drive shows, and that a tenant could change."""
    controller, namespaces = drive.controller(), drive.namespaces()
    places = list(_places(drive, controller, namespaces))
    abilities: Sequence[int | None] = [features.CHANGEABLE] * len(places)
    if controller.can_save_features:
        queries = [_query(one, namespaces, features.CAPABILITIES) for one in places]
        abilities = [value for value, _ in drive.do.features(queries)]
    wanted = []
    for index, place in enumerate(places):
        able = abilities[index] or 0
        if able & features.SAVEABLE:
            wanted.append(dataclasses.replace(place, saved=True))
        if able & features.CHANGEABLE and not features.BY_ID[place.feature].moves:
            wanted.append(place)
    return [one for one in _get(drive, wanted, namespaces) if one]


def restore(drive: Drive, recorded: Sequence[Setting], findings: Findings) -> None:
    namespaces = drive.namespaces()
    found = _get(drive, recorded, namespaces)
    if unread := [one for index, one in enumerate(recorded) if not found[index]]:
        findings.notes.append(f"The drive no longer shows: {_names(unread)}.")
    changed = [one for i, one in enumerate(recorded) if found[i] not in (None, one)]
    if not changed:
        return
    fixed = []
    # Saving a value also makes it the current one, so the saved ones go first.
    for saved in (True, False):
        turn = [one for one in recorded if one.saved is saved]
        for setting in _differing(drive, turn, namespaces):
            try:
                _set(drive, setting, namespaces)
            except port.CommandFailed as error:
                if error.status in _FIXED:
                    fixed.append(setting)  # Then no tenant can have changed it.
    left = [one for one in _differing(drive, recorded, namespaces) if one not in fixed]
    if restored := [one for one in changed if one not in left + fixed]:
        findings.notes.append(f"Put back these features: {_names(restored)}.")
    if fixed:
        findings.notes.append(f"The drive itself has changed: {_names(fixed)}.")
    if left:
        findings.problems.append(
            f"These features changed, and the drive does not take them back: "
            f"{_names(left)}. Power-cycle the host, or set them by hand and run "
            "'nova-pcicare device relearn'."
        )


def completed(
    drive: Drive, recorded: Sequence[Setting], findings: Findings
) -> list[Setting]:
    """Add OCP's features to a baseline that was recorded without them."""
    has_them = any(one.feature in features.OCP_IDS for one in recorded)
    found = [] if has_them or not methods.is_ocp(drive) else read(drive)
    if new := [one for one in found if one.feature in features.OCP_IDS]:
        findings.notes.append(
            f"Taken on trust for its baseline: {_names(new)}. If those are not yours, "
            "set them and run 'nova-pcicare device relearn'."
        )
    return [*recorded, *new]


def end_error_injection(drive: Drive, findings: Findings) -> None:
    """A tenant can have an OCP drive fail commands, the erase's included."""
    none = Setting(features.ERROR_INJECTION.id, 0, 0, False)
    if methods.is_ocp(drive) and _differing(drive, [none], ()):
        with contextlib.suppress(port.CommandFailed):
            _set(drive, none, ())
            findings.notes.append("Ended the injection of errors.")


def allow_unwritten_reads(drive: Drive) -> None:
    """With DULBE on, the kernel cannot read an erased block."""
    namespaces = drive.namespaces()
    places = [
        Setting(features.ERROR_RECOVERY.id, index, 0, False)
        for index, namespace in enumerate(namespaces, 1)
        if namespace.attached
    ]
    _turn_off_dulbe(drive, _get(drive, places, namespaces), namespaces)


def undo_harm(drive: Drive, findings: Findings) -> None:
    """With no baseline to go by, undo only the settings that no operator wants."""
    found, namespaces = read(drive), drive.namespaces()
    _turn_off_dulbe(drive, found, namespaces)
    if pages.TEMPERATURE_WARNING not in drive.warnings():
        return
    thresholds = [one for one in found if one.feature == features.TEMPERATURE.id]
    defaults = _get(drive, thresholds, namespaces, features.DEFAULT)
    moved = [one for one in defaults if one and one not in thresholds]
    for setting in moved:
        with contextlib.suppress(port.CommandFailed):
            _set(drive, setting, namespaces)
    if moved:
        findings.notes.append("Set the temperature thresholds to their defaults.")


def _turn_off_dulbe(
    drive: Drive,
    found: Sequence[Setting | None],
    namespaces: Sequence[pages.Namespace],
) -> None:
    for one in filter(None, found):
        if one.feature == features.ERROR_RECOVERY.id and one.value & features.DULBE:
            off = dataclasses.replace(one, value=one.value & ~features.DULBE)
            with contextlib.suppress(port.CommandFailed):
                _set(drive, off, namespaces)


def _places(
    drive: Drive, controller: pages.Controller, namespaces: Sequence[pages.Namespace]
) -> Iterator[Setting]:
    sensors = optional(lambda: logs.temperature_sensors(drive.do.health_log())) or [0]
    foreign = () if methods.is_ocp(drive) else features.OCP_IDS
    for feature in features.BY_ID.values():
        if feature.id in foreign or not feature.expected(controller):
            continue
        if feature.of_a_namespace:
            for index, namespace in enumerate(namespaces, 1):
                if namespace.attached:
                    yield Setting(feature.id, index, 0, False)
        elif feature is features.TEMPERATURE:
            for sensor in sensors:
                for side in (0, features.UNDER):
                    yield Setting(feature.id, 0, sensor << 16 | side, False)
        else:
            yield Setting(feature.id, 0, 0, False)


def _differing(
    drive: Drive, settings: Sequence[Setting], namespaces: Sequence[pages.Namespace]
) -> list[Setting]:
    found = _get(drive, settings, namespaces)
    return [one for i, one in enumerate(settings) if found[i] not in (None, one)]


def _get(
    drive: Drive,
    settings: Sequence[Setting],
    namespaces: Sequence[pages.Namespace],
    select: int | None = None,
) -> list[Setting | None]:
    """Return each with the drive's value, or None where it refuses."""
    queries = [_query(one, namespaces, select) for one in settings]
    found: list[Setting | None] = []
    for index, (value, data) in enumerate(drive.do.features(queries)):
        if value is None:
            found.append(None)
            continue
        feature = features.BY_ID[settings[index].feature]
        value &= feature.mask
        if feature.entries:
            entry_bytes, when_empty = feature.entries
            data = data[: entry_bytes * (value - when_empty)].rstrip(b"\0")
        found.append(dataclasses.replace(settings[index], value=value, data=data.hex()))
    return found


def _set(drive: Drive, one: Setting, namespaces: Sequence[pages.Namespace]) -> None:
    place = one.feature, _nsid(one, namespaces), one.sensor
    drive.do.set_feature(place, one.value, bytes.fromhex(one.data), one.saved)


def _query(
    one: Setting, namespaces: Sequence[pages.Namespace], select: int | None
) -> tuple[int, int, int, int]:
    if select is None:
        select = features.SAVED if one.saved else features.CURRENT
    return one.feature, select, _nsid(one, namespaces), one.sensor


def _nsid(one: Setting, namespaces: Sequence[pages.Namespace]) -> int:
    if one.namespace > len(namespaces):
        raise pages.BadPage("The drive's namespaces keep changing. Check its firmware.")
    return namespaces[one.namespace - 1].nsid if one.namespace else 0


def _names(settings: Sequence[Setting]) -> str:
    return ", ".join(dict.fromkeys(map(str, settings)))
