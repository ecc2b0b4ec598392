"""Small pure parts."""

import itertools

import hypothesis
from hypothesis import strategies as st
import testtools

from nova_pcicare import errors
from nova_pcicare.devices import matching
from nova_pcicare.devices.reconciler import schedule
from nova_pcicare.devices.rules import settings
from nova_pcicare.devices.rules.states import Cause
from nova_pcicare.hardware import pci_address


class PartsTest(testtools.TestCase):
    def test_erase_delay_as_people_type_it(self):
        self.assertEqual(
            {Cause.EVACUATE: 60, Cause.MOVE: 0, Cause.DELETE: 0, Cause.SHELVE: 0},
            settings.parse_erase_delay([" Evacuate : 60 ", "move=0", ""]),
        )
        for bad in ("evacuate", "evacuate:1h", "move:-1", "resize:5", f"move:{10**12}"):
            self.assertRaises(errors.SettingsError, settings.parse_erase_delay, [bad])
        self.assertRaises(
            errors.SettingsError, settings.parse_erase_delay, ["unknown:1"]
        )
        twice = ["move:1", "move:2"]
        self.assertRaises(errors.SettingsError, settings.parse_erase_delay, twice)

    def test_erase_delay_changes_only_the_causes_that_it_names(self):
        delays = settings.parse_erase_delay(["delete:600"])
        self.assertEqual((600, 86400), (delays[Cause.DELETE], delays[Cause.EVACUATE]))

    def test_pci_addresses(self):
        self.assertEqual("10000:01:1f.7", pci_address.parse("10000:1:1F.7"))
        for bad in ("81:20.0", "81:00.8", "81:00", "../81:00.0", "81:00.0\nx"):
            self.assertIsNone(pci_address.parse(bad))

    def test_a_wake_up_during_a_pass_is_not_lost(self):
        timetable = schedule.Schedule(clock=lambda: 100)
        timetable.wake("a")
        due = timetable.take_due()
        timetable.wake("a")
        timetable.defer(due, settled=True)
        self.assertEqual({"a"}, timetable.take_due())

    def test_idle_devices_fall_due_together_so_that_domains_are_listed_once(self):
        now = [0]
        timetable = schedule.Schedule(clock=lambda: now[0])
        for now[0], address in ((61, "a"), (80, "b"), (119, "c")):
            timetable.wake(address)
            timetable.defer(timetable.take_due(), settled=True)
        now[0] += timetable.time_to_next()
        self.assertEqual({"a", "b", "c"}, timetable.take_due())

    def test_matching_agrees_with_trying_every_order(self):
        @hypothesis.settings(derandomize=True, database=None, deadline=None)
        @hypothesis.given(
            st.lists(st.sets(st.sampled_from("abcd")), max_size=5), st.data()
        )
        def check(slots, data):
            size = len(slots)
            units = data.draw(
                st.lists(st.sampled_from("abcd"), min_size=size, max_size=size)
            )
            possible = [
                list(order)
                for order in itertools.permutations(units)
                if all(unit in slot for slot, unit in zip(slots, order))
            ]
            found = matching.match(slots, units, lambda slot, unit: unit in slot)
            self.assertIn(found, possible or [None])

        check()
