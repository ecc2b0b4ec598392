"""Each page decoder, with what must be true of whatever it returns."""

import contextlib
import dataclasses
import json

from nova_pcicare.hardware.nvme import logs, pages


def _printable(*texts):
    return all(text.isascii() and text.isprintable() for text in texts)


def _controller(found):
    sized = found.unallocated_bytes <= found.total_bytes <= pages.MAX_DRIVE_BYTES
    return sized and _printable(found.serial, found.model, found.firmware)


def _format(found):
    return 512 <= found.block_bytes <= 65536 and 0 <= found.flbas < 128


def _namespace(found):
    sized = 0 < found.size_bytes <= pages.MAX_DRIVE_BYTES
    return sized and _format(found.format) and found.format.protection < 16


def _health(found):
    counters = json.loads(json.dumps(dataclasses.asdict(found))).values()
    return all(0 <= (counter or 0) < 1 << 63 for counter in counters)


def _firmware(found):
    return _printable(*map(found.revision, (found.active, found.after_reset, 7)))


def _within(least, most):
    return lambda numbers: all(least <= number <= most for number in numbers)


def _among(*values):
    return lambda found: found in values


_YES_OR_NO = _among(True, False)
#: By name: the page's size, the decoder, and the test of its result.
_DECODERS = {
    "controller": (4096, pages.Controller.decode, _controller),
    "namespace": (4096, lambda page: pages.Namespace.decode(1, page), _namespace),
    "lba-formats": (4096, pages.lba_formats, lambda found: all(map(_format, found))),
    "namespace-active": (4096, pages.is_active, _YES_OR_NO),
    "namespace-list": (4096, pages.namespace_ids, _within(1, 0xFFFFFFFE)),
    "command-set": (4096, pages.command_set, _among(*range(256))),
    "controller-list": (4096, pages.controller_ids, _within(0, 0xFFFF)),
    "secondaries": (4096, pages.offline_secondary_ids, _within(0, 0xFFFF)),
    "warnings": (512, pages.critical_warnings, lambda found: _printable(*found)),
    "health": (512, logs.Health.decode, _health),
    "sensors": (512, logs.temperature_sensors, _within(0, 8)),
    "sanitize": (512, pages.SanitizeLog.decode, lambda log: (log.progress or 0) < 1),
    "ocp": (512, pages.is_ocp_log, _YES_OR_NO),
    "uuid-list": (4096, pages.ocp_uuid_index, _among(*range(128))),
    "firmware": (512, logs.FirmwareSlots.decode, _firmware),
    "lockdown": (512, logs.prohibited, _within(0, 0xFF)),
    "boot": (16, logs.boot_partitions, _within(0, 4 << 30)),
    "reservations": (64, logs.has_reservations, _YES_OR_NO),
    "opal-locking": (2048, pages.locking_is_on, _YES_OR_NO),
    "opal-owner": (2048, logs.is_owned, _among(True, False, None)),
}
NAMES = list(_DECODERS)


def size(name):
    return _DECODERS[name][0]


def check(name, page):
    """Raise unless the page is called bad, or is decoded to something safe."""
    _, decode, is_safe = _DECODERS[name]
    with contextlib.suppress(pages.BadPage):
        found = decode(page)
        assert is_safe(found), found
