"""Reads and puts back what outlasts an erase. Nothing here can load firmware."""

from __future__ import annotations

from collections.abc import Sequence
import hashlib
import secrets
import struct

from nova_pcicare import errors
from nova_pcicare.hardware.nvme import features, logs, pages, port
from nova_pcicare.privsep.nvme.commands import field, get_log

_SET_FEATURES, _GET_FEATURES, _FIRMWARE_COMMIT, _LOCKDOWN = 0x09, 0x0A, 0x10, 0x24
_REGISTER, _REPORT, _RELEASE = 0x0D, 0x0E, 0x15
_HOST_ID, _WRITE_PROTECTION = 0x81, 0x84
_ACTIVATE_AT_RESET, _ACTIVATE_BOOT_PARTITION = 2 << 3, 7 << 3
_COMMIT_SECONDS = 120
_MOST_BOOT_BYTES = 64 << 20
_BOOT_PIECE_BYTES = 128 << 10


def get_feature(
    link: port.Port, query: Sequence[int], ocp_index: int
) -> tuple[int | None, bytes]:
    """Return a value, or None if the drive refuses, and its data."""
    feature_id, select, nsid, sensor = query
    feature = _known(feature_id)
    size = 0 if select == features.CAPABILITIES else feature.data_bytes
    command = port.Command(
        f"to give its {feature.name} feature",
        _GET_FEATURES,
        field(nsid, 32),
        _dwords(feature, field(select, 2) << 8, _sensor(feature, sensor), ocp_index),
        bytes(size),
    )
    try:
        answer = link.admin(command)
    except port.CommandFailed:
        return None, b""
    return answer.result, answer.data.rstrip(b"\0")


def set_feature(
    link: port.Port,
    place: Sequence[int],
    value: int,
    data: bytes,
    save: bool,
    ocp_index: int,
) -> None:
    feature_id, nsid, sensor = place
    feature = _known(feature_id)
    if field(value, 32) & ~feature.mask or len(data) > feature.data_bytes:
        raise errors.CleanFailed(f"That is no value of the {feature.name} feature.")
    value = field(value << feature.shift_to_set, 32) | _sensor(feature, sensor)
    link.admin(
        port.Command(
            f"to set its {feature.name} feature",
            _SET_FEATURES,
            field(nsid, 32),
            _dwords(feature, bool(save) << 31, value, ocp_index),
            data.ljust(feature.data_bytes, b"\0"),
        )
    )


def lift_write_protection(link: port.Port, nsid: int) -> None:
    name = f"to lift the write protection of namespace {nsid}"
    link.admin(port.Command(name, _SET_FEATURES, field(nsid, 32), (_WRITE_PROTECTION,)))


def select_firmware(link: port.Port, slot: int) -> None:
    _commit(
        link, f"to select firmware slot {slot}", _ACTIVATE_AT_RESET | field(slot, 3)
    )


def select_boot_partition(link: port.Port, partition: int) -> None:
    dword = _ACTIVATE_BOOT_PARTITION | field(partition, 1) << 31
    _commit(link, f"to select boot partition {partition}", dword)


def boot_partition(
    link: port.Port, controller: pages.Controller, partition: int
) -> tuple[bytes, str]:
    """Return the log's header, and a digest of what may be a tenant's data."""

    def read(offset: int, size: int) -> bytes:
        command = get_log("a boot partition", 0x15, field(partition, 1), size, offset)
        return link.admin(command).data

    header = read(0, logs.BOOT_HEADER_BYTES)
    size = min(logs.boot_partitions(header)[0], _MOST_BOOT_BYTES)
    piece = min(_BOOT_PIECE_BYTES, 4096 << (controller.mdts or 8))
    digest = hashlib.sha256()
    for offset in range(0, size, piece):
        digest.update(read(logs.BOOT_HEADER_BYTES + offset, piece))
    return header, digest.hexdigest()


def lockdown(
    link: port.Port, out_of_band: bool, scope: int, target: int, prohibit: bool
) -> None:
    dword = (
        field(scope, 4)
        | bool(prohibit) << 4
        | bool(out_of_band) << 6
        | field(target, 8) << 8
    )
    link.admin(port.Command("Lockdown", _LOCKDOWN, 0, (dword,)))


def reservation_report(link: port.Port, nsid: int) -> bytes:
    def ask(extended: bool) -> bytes:
        dwords = (logs.RESERVATION_BYTES // 4 - 1, extended)
        blank = bytes(logs.RESERVATION_BYTES)
        command = port.Command("Reservation Report", _REPORT, nsid, dwords, blank)
        return link.io(command).data

    try:
        return ask(False)
    except port.CommandFailed as error:
        if error.status != port.Status.HOST_ID_FORMAT:
            raise
        return ask(True)


def clear_reservations(link: port.Port, nsid: int) -> None:
    """Any registered host may clear them all, its own registration included."""
    key = secrets.token_bytes(7) + b"\1"

    def register(dword: int) -> None:
        data = bytes(8) + key
        link.io(port.Command("Reservation Register", _REGISTER, nsid, (dword,), data))

    try:
        register(0)
    except port.CommandFailed as error:
        if error.status == port.Status.HOST_ID_NOT_SET:
            # It lasts until the next reset.
            host = struct.pack("<Q", secrets.randbits(63) | 1)
            name = "to take a host identifier"
            link.admin(port.Command(name, _SET_FEATURES, 0, (_HOST_ID,), host))
            register(0)
        elif error.status == port.Status.RESERVATION_CONFLICT:
            # The tenant had our identifier. Replace its key, whatever that is.
            register(0b1010)
        else:
            raise
    link.io(port.Command("Reservation Release", _RELEASE, nsid, (1,), key))


def _commit(link: port.Port, name: str, dword: int) -> None:
    link.admin(
        port.Command(
            name, _FIRMWARE_COMMIT, 0, (dword,), timeout_seconds=_COMMIT_SECONDS
        )
    )


def _dwords(
    feature: features.Feature, how: int, value: int, ocp_index: int
) -> tuple[int, ...]:
    return feature.id | how, value, 0, 0, ocp_index * (feature.id in features.OCP_IDS)


def _known(feature_id: int) -> features.Feature:
    if field(feature_id, 8) not in features.BY_ID:
        raise errors.CleanFailed(f"Feature {feature_id:#x} is not part of a baseline.")
    return features.BY_ID[feature_id]


def _sensor(feature: features.Feature, sensor: int) -> int:
    allowed = features.SENSOR_BITS if feature is features.TEMPERATURE else 0
    if field(sensor, 32) & ~allowed:
        raise errors.CleanFailed(f"The {feature.name} feature has no such sensor.")
    return sensor
