"""A tenant has had the drive, so it may answer anything."""

import contextlib
import random

import hypothesis
from hypothesis import strategies
import testtools

from nova_pcicare import errors
from nova_pcicare.hardware.nvme import logs, pages
from testbed.simulator import decoders
from tests.unit.cleaners.nvme.case import DriveTestCase

# The bytes that the decoders read.
FIELDS = [*range(104), *range(128, 144), 256, *range(280, 312), 328, 520, 524, 4095]
EDITS = strategies.dictionaries(
    strategies.sampled_from(FIELDS), strategies.integers(0, 255), max_size=12
)
EVERYTHING = {
    "version": 0x20000,
    "locking": 1,
    "boot_units": 1,
    "has_lockdown": True,
    "has_reservations": True,
    "multi_controller": True,
}
quick = hypothesis.settings(
    max_examples=150, derandomize=True, database=None, deadline=None
)


def edited(page, edits):
    return bytes(edits.get(offset, byte) for offset, byte in enumerate(page))


class DecoderTest(testtools.TestCase):
    @quick
    @hypothesis.given(
        EDITS,
        strategies.sampled_from([0x00, 0x09, 0xFF]),
        strategies.sampled_from([0, 16, 64, 511, 512, 4096]),
    )
    def test_any_page_is_decoded_or_called_bad(self, edits, filler, size):
        page = edited(bytes([filler]) * size, edits)
        for name in decoders.NAMES:
            decoders.check(name, page)

    @quick
    @hypothesis.given(EDITS)
    def test_a_decoded_namespace_is_safe_to_compute_with(self, edits):
        page = edited(bytes(4096), {0: 8, 130: 9, 134: 12, **edits})
        with contextlib.suppress(pages.BadPage):
            namespace = pages.Namespace.decode(1, page)
            self.assertTrue(512 <= namespace.format.block_bytes <= 65536)
            self.assertTrue(0 < namespace.size_bytes <= pages.MAX_DRIVE_BYTES)

    @quick
    @hypothesis.given(strategies.binary(max_size=40))
    def test_text_is_printable(self, field):
        self.assertRegex(pages.text(field), r"\A[ -~]*\Z")

    def test_only_the_low_bits_are_the_sanitize_status(self):
        state = pages.SanitizeState
        for status, expected in (
            (0x000, state.UNKNOWN),
            (0x101, state.DONE),
            (0x104, state.DONE),
            (0x00A, state.RUNNING),
            (0x103, state.FAILED),
            (0x007, state.UNKNOWN),
        ):
            page = edited(bytes(512), {2: status & 0xFF, 3: status >> 8})
            self.assertEqual(expected, pages.SanitizeLog.decode(page).state)

    def test_counters_fit_in_64_bits(self):
        health = logs.Health.decode(b"\xff" * 512)
        self.assertEqual({2**63 - 1}, {health.bytes_written, health.media_errors})

    def test_a_full_namespace_list_is_refused(self):
        self.assertRaises(pages.BadPage, pages.namespace_ids, b"\1\0\0\0" * 1024)


class WholeCleanTest(DriveTestCase):
    def test_garbled_answers_end_in_a_report_or_one_of_our_errors(self):
        outcomes = set()
        for seed in range(40):
            chance = random.Random(seed)

            def garble(command, page, chance=chance):
                # A wrong block size would only overrun the simulation's buffers.
                places = [at for at in FIELDS if at not in (26, *range(128, 144))]
                if page and chance.random() < 0.05:
                    at = chance.choice(places)
                    edit = bytes([chance.randrange(256)])
                    return (page[:at] + edit + page[at + 1 :])[: len(page)]
                return page

            self.checkpoint = {}
            drive = self.used_drive(capacity=64 << 10, shares=(8, 4), **EVERYTHING)
            baseline = self.inspect().layout if seed % 2 else None
            drive.garble = garble
            try:
                self.assert_cleans(baseline=baseline, stall_timeout=0.2)
                outcomes.add("clean")
            except errors.PciCareError:
                outcomes.add("refused")
        self.assertEqual({"clean", "refused"}, outcomes)
