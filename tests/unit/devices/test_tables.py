"""The rules as tables: each request in each state, ``decide``, gaps and causes."""

from dataclasses import replace
import pathlib
import types

import testtools

from nova_pcicare.cleaners.base import WriteCounters
from nova_pcicare.devices import left_requests
from nova_pcicare.devices.nova_host import departures
from nova_pcicare.devices.operations import verbs
from nova_pcicare.devices.rules import decision, gaps, lifecycle, requests
from nova_pcicare.devices.rules.contents import (
    Erased,
    Exposure,
    Gap,
    Seal,
    ServerData,
    Tenant,
    Unknown,
)
from nova_pcicare.devices.rules.drive import Become, Drive, Hold, Inspect, Obstacle
from nova_pcicare.devices.rules.facts import Domain, Server
from nova_pcicare.devices.rules.lifecycle import Change
from nova_pcicare.devices.rules.slot import Slot
from nova_pcicare.devices.rules.states import Cause, State
from testbed.model import world

AT = "0000:81:00.0"
SETTINGS = world.make_settings(pathlib.Path("/unused"))
SEAL = Seal(WriteCounters(5, 1), proven=True, current=True)

CLEAN = Drive(Slot(AT, "nvme"), State.CLEAN, serial="S", contents=Erased(), seal=SEAL)
IN_USE = lifecycle.claimed(CLEAN, Tenant("server", "project", 0))
DIRTY = lifecycle.left(IN_USE, Cause.DELETE)
CLEANING = lifecycle.erase_begun(DIRTY)
QUARANTINED = lifecycle.after(Change.QUARANTINE, CLEANING)
UNMOVED = replace(IN_USE, obstacle=Obstacle(failed_migration="migration"))


def on_hold(drive):
    return requests.hold(drive, "evidence").drive


def retiring(drive):
    return replace(drive, retirement=requests.Retirement("withdrawn"))


DRIVES = {
    "clean": CLEAN,
    "in-use": IN_USE,
    "dirty": DIRTY,
    "cleaning": CLEANING,
    "precaution": lifecycle.held(DIRTY, Hold("it is unknown")),
    "held": on_hold(DIRTY),
    "quarantined": QUARANTINED,
    "given-back": requests.give_back(DIRTY, 60).drive,
    "retired": retiring(CLEAN),
    "departed": replace(DIRTY, present=False),
    "unmanaged": Drive(Slot(AT)),
}
#: Those that wait for something after their server, or for two things at once.
MIXED = {
    "to-hold": on_hold(IN_USE),
    "to-retire": retiring(IN_USE),
    "unmoved": UNMOVED,
    "to-both": on_hold(retiring(IN_USE)),
    "unmoved+held": replace(on_hold(IN_USE), obstacle=UNMOVED.obstacle),
    "held+retired": on_hold(retiring(DIRTY)),
    "unfit+held": on_hold(QUARANTINED),
    "unfit+retired": retiring(QUARANTINED),
}
#: What each request leaves a drive as. A dash is a refusal.
OUTCOMES = """
              hold        unhold      release clean    give-back  retire   destroy  unretire    drop-claim relearn     qualify
clean         held        -           -       dirty    -          dirty    dirty    -           -          clean       -
in-use        in-use      -           -       -        -          in-use   in-use   -           -          -           -
dirty         held        -           -       dirty    given-back dirty    dirty    -           -          -           -
cleaning      cleaning    -           -       cleaning -          cleaning cleaning -           -          -           -
precaution    held        dirty       dirty   -        given-back dirty    dirty    -           -          held        held
held          held        dirty       dirty   -        given-back -        -        -           -          held        held
quarantined   quarantined -           dirty   -        -          dirty    dirty    -           -          quarantined -
given-back    held        -           -       dirty    given-back dirty    dirty    -           -          -           -
retired       held        -           clean   dirty    -          retired  retired  clean       -          retired     -
departed      held        -           -       dirty    -          -        retired  -           -          -           -
unmanaged     -           -           -       -        -          -        -        -           -          -           -
to-hold       in-use      in-use      in-use  -        -          in-use   in-use   -           -          -           -
to-retire     in-use      -           in-use  -        -          in-use   in-use   in-use      -          -           -
unmoved       in-use      -           in-use  -        -          in-use   in-use   -           in-use     -           -
to-both       in-use      in-use      -       -        -          in-use   in-use   in-use      -          -           -
unmoved+held  in-use      in-use      -       -        -          in-use   in-use   -           in-use     -           -
held+retired  held        dirty       -       -        -          held     held     held        -          held        held
unfit+held    quarantined quarantined -       -        -          -        -        -           -          quarantined held
unfit+retired quarantined -           -       -        -          dirty    dirty    quarantined -          quarantined -
"""  # noqa: E501
REQUESTS = {
    "hold": lambda drive: requests.hold(drive, "why"),
    "unhold": requests.unhold,
    "release": verbs.release,
    "clean": requests.clean,
    "give-back": lambda drive: requests.give_back(drive, 60),
    "retire": lambda drive: requests.retire(drive, None),
    "destroy": lambda drive: requests.retire(drive, "destroyed"),
    "unretire": requests.unretire,
    "drop-claim": requests.drop_claim,
    "relearn": requests.relearn,
    "qualify": lambda drive: requests.qualify(drive, "s", [], False),
}


def outcome(request, drive):
    try:
        return request(drive).drive.status
    except requests.RequestRefused:
        return "-"


def in_anothers_slot(drive):
    return replace(drive, slot=replace(drive.slot, other_claim="other"))


def in_doubt(drive):
    return replace(drive, sighting=replace(drive.sighting, doubt="twins"))


def confirm(drive):
    return requests.confirm(drive, "checked")


class RequestsTest(testtools.TestCase):
    def test_each_request_in_each_state(self):
        names, *rows = map(str.split, OUTCOMES.strip().splitlines())
        drives = DRIVES | MIXED
        self.assertEqual(list(drives), [name for name, *_ in rows])
        for name, *expected in rows:
            found = [outcome(REQUESTS[verb], drives[name]) for verb in names]
            self.assertEqual(expected, found, name)

    def test_only_the_verbs_that_say_so_end_a_hold_on_request(self):
        others = {"replace": requests.replace, "confirm": confirm}
        ending = set()
        for drive in (DRIVES | MIXED).values():
            for shown in (drive, in_anothers_slot(drive), in_doubt(drive)):
                for verb, request in (REQUESTS | others).items():
                    if shown.held_on_request and outcome(request, shown) != "-":
                        ending |= set() if request(shown).drive.hold else {verb}
        self.assertEqual({"unhold", "release", "give-back"}, ending)

    def test_trust_replace_and_confirm_in_each_state(self):
        def accepted(request, change=lambda drive: drive):
            found = DRIVES.items()
            return {n for n, drive in found if outcome(request, change(drive)) != "-"}

        idle = {"dirty", "precaution", "quarantined", "given-back"}
        trusted = accepted(lambda drive: verbs.release(drive, "fine"))
        self.assertEqual(idle | {"held", "departed"}, trusted)
        self.assertEqual(set(), accepted(requests.replace))
        self.assertEqual(idle | {"clean"}, accepted(requests.replace, in_anothers_slot))
        self.assertEqual(set(), accepted(confirm))
        self.assertEqual(set(DRIVES), accepted(confirm, in_doubt))
        self.assertEqual(
            {"in-use"}, accepted(confirm, lambda d: lifecycle.distrusted(d, "away"))
        )

    def test_a_used_drive_cannot_skip_its_erase(self):
        for name in ("in-use", "held", "quarantined"):
            for change in (Change.TRUST, Change.BEGIN_ERASE, Change.END_ERASE):
                self.assertRaises(ValueError, lifecycle.after, change, DRIVES[name])


def facts(server=None, **given):
    usual = dict.fromkeys(("claim", "domain", "probe_fault"))
    usual |= dict.fromkeys(("unidentified", "paused", "has_writer"), False)
    usual |= {"counts_writes": False, "guest_never_ran": False, "consumers": []}
    usual |= {"delay_served": 0, "retry_in": 0}
    usual["server"] = lambda uuid: server or Server(gone=True)
    return types.SimpleNamespace(**usual | given)


def told(step):
    if isinstance(step, Become):
        return f"become {step.drive.status}"
    if isinstance(step, decision.Act):
        return step.action.name
    return f"wait for {step.reason}"


class DecideTest(testtools.TestCase):
    def test_each_drive_under_each_fact(self):
        running, stopped = Domain("guest", "server"), Domain("guest", "server", False)
        claimed = {"claim": "server", "consumers": ["server"]}
        living, reapable = Server(Cause.EVACUATE), Server(gone=True, reapable=True)
        evacuated = lifecycle.left(IN_USE, Cause.EVACUATE)
        moved = lifecycle.left(IN_USE, Cause.MOVE)
        mystery = lifecycle.left(IN_USE, Cause.UNKNOWN)
        rebooted = gaps.opened(CLEAN, Gap(Exposure.UNWATCHED, "off"))
        nameless = replace(IN_USE, serial=None)
        sealed = replace(IN_USE, seal=SEAL)
        unsure = lifecycle.distrusted(IN_USE, "away")
        held, given_back = DRIVES["held"], DRIVES["given-back"]
        for drive, given, expected in (
            (CLEAN, facts(), "wait for None"),
            (CLEAN, facts(domain=running), "become in-use"),
            (rebooted, facts(), "SEAL"),
            (rebooted, facts(paused=True), "SEAL"),
            (rebooted, facts(domain=running), "become dirty"),
            (IN_USE, facts(**claimed, domain=running), "wait for None"),
            (IN_USE, facts(domain=running, server=living), "become in-use"),
            (IN_USE, facts(domain=running), "wait for libvirt domain"),
            (IN_USE, facts(domain=running, server=reapable), "REAP"),
            (IN_USE, facts(claim="server"), "DROP_CLAIM"),
            (IN_USE, facts(), "become dirty"),
            (lifecycle.held(IN_USE, Hold("why")), facts(), "become held"),
            (sealed, facts(**claimed, domain=stopped), "wait for None"),
            (sealed, facts(**claimed, domain=running), "become in-use"),
            (unsure, facts(**claimed, domain=stopped), "wait for a confirmation"),
            (nameless, facts(**claimed, domain=stopped, unidentified=True), "IDENTIFY"),
            (nameless, facts(**claimed, domain=running, unidentified=True), "wait"),
            (DIRTY, facts(), "ERASE"),
            (DIRTY, facts(consumers=["server"]), "wait for the allocation"),
            (DIRTY, facts(domain=stopped), "wait for libvirt domain"),
            (DIRTY, facts(has_writer=True), "wait for the processes"),
            (DIRTY, facts(retry_in=5), "wait for a retry"),
            (DIRTY, facts(paused=True), "wait for 'nova-pcicare resume'"),
            (DIRTY, facts(paused=True, counts_writes=True), "SEAL"),
            (replace(DIRTY, inspect=Inspect.FIRST), facts(), "INSPECT"),
            (requests.trust(DIRTY, "fine").drive, facts(), "become clean"),
            (evacuated, facts(living), "wait for the erase_delay of 86400"),
            (evacuated, facts(living, delay_served=86400), "ERASE"),
            (evacuated, facts(), "become dirty"),
            (moved, facts(living), "ERASE"),
            (mystery, facts(living), "wait for the erase_delay of 86400"),
            (CLEANING, facts(), "become dirty"),
            (held, facts(), "wait for 'nova-pcicare device release'"),
            (held, facts(counts_writes=True), "SEAL"),
            (requests.qualify(held, "S", [], False).drive, facts(), "QUALIFY"),
            (DRIVES["quarantined"], facts(), "wait for 'nova-pcicare device release'"),
            (given_back, facts(), "wait for the next server of project project"),
            (given_back, facts(delay_served=60), "become dirty"),
            (DRIVES["retired"], facts(), "wait for its removal"),
            (DRIVES["departed"], facts(), "wait for it to be back"),
        ):
            found = told(decision.decide(drive, given, SETTINGS))
            self.assertEqual(expected, found[: len(expected)], (drive, given))

    def test_a_dry_run_does_nothing(self):
        watching = replace(SETTINGS, observe_only=True)
        for drive in DRIVES.values():
            if drive.slot.cleaner:
                step = decision.decide(drive, facts(counts_writes=True), watching)
                self.assertRegex(told(step), "^(wait|become|REHEARSE)")


class GapsTest(testtools.TestCase):
    def test_what_each_exposure_leaves_by_what_the_seal_says(self):
        same, more, fewer = (
            WriteCounters(5, 1),
            WriteCounters(6, 1),
            WriteCounters(0, 0),
        )
        with_data = replace(DIRTY, seal=SEAL)
        stuck = replace(CLEAN, seal=replace(SEAL, proven=False))
        for drive, counters, kept_up_to in (
            (CLEAN, same, Exposure.AWAY),
            (CLEAN, more, None),
            (CLEAN, fewer, Exposure.NONE),
            (CLEAN, None, Exposure.NONE),
            (stuck, same, Exposure.NONE),
            (with_data, same, Exposure.AWAY),
            (with_data, more, None),
            (with_data, None, Exposure.UNWATCHED),
            (DIRTY, more, Exposure.UNWATCHED),
        ):
            for exposure in Exposure:
                opened = gaps.opened(drive, Gap(exposure, "why"))
                after = gaps.closed(opened, counters).drive
                kept = kept_up_to is not None and exposure <= kept_up_to
                kind = type(drive.contents) if kept else Unknown
                self.assertIsInstance(after.contents, kind, (drive, counters, exposure))
                self.assertEqual(kept and drive.available, after.available)
        self.assertIsInstance(with_data.contents, ServerData)

    def test_noise_is_taken_for_our_own_only_on_a_drive_that_stayed(self):
        noisy = replace(CLEAN, seal=Seal(fingerprint="both ends"))
        for exposure, left in (Exposure.UNWATCHED, "both ends"), (Exposure.AWAY, None):
            after = gaps.closed(gaps.opened(noisy, Gap(exposure, "why")), None).drive
            self.assertEqual(left, after.seal.fingerprint)

    def test_a_seal_does_not_vouch_for_a_drive_that_only_a_word_identifies(self):
        twin = replace(CLEAN, sighting=replace(CLEAN.sighting, doubt="twins"))
        confirmed = requests.confirm(twin, "checked").drive
        self.assertFalse(gaps.closed(confirmed, SEAL.counters).drive.available)

    def test_counters_are_trusted_only_once_they_have_risen(self):
        seal, proven = Seal(), []
        for count in (0, 0, 3, 3, 0, 0, 2):
            seal = seal.renewed(WriteCounters(count, 0))
            proven.append(seal.proven)
        self.assertEqual([False, False, True, True, False, False, True], proven)


class CausesTest(testtools.TestCase):
    def test_each_way_of_leaving(self):
        def move(number, source, destination, status, kind="migration"):
            return types.SimpleNamespace(
                id=number,
                source_compute=source,
                dest_compute=destination,
                status=status,
                migration_type=kind,
            )

        arrived = move(1, "b", "here", "confirmed")
        migrated = move(2, "here", "b", "confirmed")
        evacuated = move(3, "here", "b", "done", "evacuation")
        live = move(2, "here", "b", "completed", "live-migration")
        for migrations, after, shelved, expected in (
            ([], 0, False, Cause.DELETE),
            ([], 0, True, Cause.SHELVE),
            ([migrated], 0, True, Cause.MOVE),
            ([live], 0, False, Cause.MOVE),
            ([move(2, "here", "here", "confirmed", "resize")], 0, False, Cause.MOVE),
            ([move(1, "b", "here", "reverted")], 1, False, Cause.MOVE),
            ([arrived], 1, True, Cause.SHELVE),
            ([arrived, evacuated], 1, False, Cause.EVACUATE),
            ([migrated, evacuated], 0, False, Cause.MOVE),
            ([migrated, evacuated], None, False, Cause.EVACUATE),
            ([move(2, "here", "b", "failed", "evacuation")], 0, False, Cause.EVACUATE),
            (
                [move(2, "old name", "b", "done", "evacuation")],
                0,
                False,
                Cause.EVACUATE,
            ),
            ([move(2, "c", "b", "done", "evacuation")], 0, False, Cause.UNKNOWN),
        ):
            found = departures.cause(
                migrations,
                after,
                lambda name: name in ("here", "old name"),
                lambda shelved=shelved: shelved,
                built_elsewhere=True,
            )
            self.assertEqual(expected, found, migrations)


class LeftRequestsTest(testtools.TestCase):
    def test_any_text_is_spelled_in_valid_traits_and_read_back(self):
        hold = left_requests.LeftRequest("a" * 32, "me", "\U0001f512" * 500, "S\n1")
        pause = left_requests.LeftRequest("b" * 32, "you", "")
        names = [*hold.as_traits(), *pause.as_traits()]
        for name in names:
            self.assertRegex(name, "^CUSTOM_[A-Z0-9_]{1,248}$")

        self.assertEqual([hold, pause], left_requests.among({*names, "HW_CPU_X86"}))
        self.assertEqual([pause], left_requests.among(names[1:]))
