"""Asks the audit between the model's events, of the host and of an archive."""

import itertools
import sqlite3
import sys

from nova_pcicare import errors
from nova_pcicare.devices.audit import archive, archive_records, inquiry, intake
from nova_pcicare.devices.audit.host_records import HostRecords
from nova_pcicare.devices.audit.records import Stay
from nova_pcicare.devices.ledger.entries import NEVER, Query
from nova_pcicare.devices.operations import journal
from testbed import audit_judge
from testbed.model import limits

#: After any other event, an answer may be incomplete.
ROUTINE = {
    *("build", "turn_over", "start_guest", "stop_guest", "let_go", "delete_locally"),
    *(
        "migrate",
        "evacuate",
        "move_here_and_die",
        "reconcile",
        "work",
        "reconcile_and_work",
    ),
    *("back_up", "pause", "build_whatever_placement_says", "give_back", "retire"),
    *("undo_a_delete", "release_all_precautions", "check_the_slots_and_confirm"),
}


class Auditor:
    """Also plays nova's database, which knows each server that wrote to a drive."""

    #: One question is asked after each so many events, and all of them at the end.
    EVERY = 3
    unread = {}

    def __init__(self, machine):
        self._machine, self._turns = machine, itertools.count()
        self._stays = {}
        self.nothing_went_wrong, self._any_reuse = True, False
        self._archive = archive.Archive(
            sqlite3.connect(":memory:", isolation_level=None)
        )
        self._archive.require_format(create=True, write=True)

    def after(self, event):
        self.nothing_went_wrong &= event in ROUTINE
        world = self._machine.world
        for server in {drive.tenant for drive in self._machine.drives}:
            if str(server).startswith("server-") and server not in self._stays:
                project = world.projects.get(server, "project")
                place = world.settings.host, archive.now(), NEVER
                self._stays[server] = Stay(server, project, *place, certain=True)
        self._any_reuse |= any(map(self._has_anothers_data, self._machine.slots))
        turn, pause = divmod(next(self._turns), self.EVERY)
        if not pause:
            questions = self._questions()
            self._ask([questions[turn % len(questions)]], of_archive=turn % 3 == 0)

    def _has_anothers_data(self, slot):
        """The guest has yet to start, or the model's own judge would have objected."""
        owner = self._stays.get(slot.claim and slot.expected.tenant)
        if owner is None or owner.server_uuid == slot.claim:
            return False
        project = self._machine.world.projects.get(slot.claim)
        return not (slot.expected.given_back and owner.project_id == project)

    def ask_everything(self):
        # At the end of a run that has failed, a second fault would hide the first.
        for of_archive in () if sys.exc_info()[0] else (False, True):
            self._ask(self._questions(), of_archive)

    def _questions(self):
        projects = {server: stay.project_id for server, stay in self._stays.items()}
        # What root writes is no tenant's data, and is noticed only at a start.
        drives = [d for d in self._machine.drives if d.tenant != limits.ROOT]
        unerased = audit_judge.questions(drives, projects)
        others = [Query(project="project"), *map(Query, list(self._stays)[-2:])]
        return [(q, q in unerased) for q in unerased | dict.fromkeys(others)]

    def _ask(self, questions, of_archive):
        try:
            source = self._collected() if of_archive else None
            for query, bytes_exist in questions:
                found = source or HostRecords(self._spans, {}, self)
                answer = inquiry.answer(query, found)
                outcomes = [tenancy.outcome for tenancy in answer.tenancies]
                doubts = [*answer.doubts, *found.silent.values()]
                for fault in audit_judge.faults(
                    answer.status,
                    outcomes,
                    doubts,
                    bytes_exist,
                    self.nothing_went_wrong,
                    self._any_reuse,
                ):
                    raise AssertionError(f"{fault}: {query}, {of_archive=}")
        except errors.PciCareError:
            if self._machine.ledger.exists():
                raise

    @property
    def _host(self):
        return self._machine.world.service._for_controllers

    def _spans(self, query):
        yield self._host.settings.host, journal.spans(self._host, query)

    def _collected(self):
        name, more = self._host.settings.host, True
        self._archive.expect([name], only_these=True)
        while more:
            page = journal.page(self._host, self._archive.cursor(name))
            intake.receive(self._archive, name, page)
            more = page["more"]
        archive_records.keep_stays(self._archive, self)
        return archive_records.ArchiveRecords(self._archive, self._archive.silent())

    def stays(self, query):
        return [
            stay
            for stay in self._stays.values()
            if query.server in (None, stay.server_uuid)
            and query.project in (None, stay.project_id)
        ]

    def gone_drives(self):
        return []

    def has_host(self, host):
        return host == self._host.settings.host
