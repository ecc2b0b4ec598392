"""The model with several projects, and drives that are given back or retired."""

from hypothesis import strategies as st

from nova_pcicare.devices import host
from nova_pcicare.devices.rules import requests
from testbed.model import model
from testbed.model.model import SLOTS, event

PROJECTS = st.sampled_from(["project", "other"])
#: Longer than any delay, so that the limit never cuts one short.
LIMIT = model.EVACUATION_DELAY + 500


class Machine(model.Machine):
    @event(slot=SLOTS, project=PROJECTS)
    def build_whatever_placement_says(self, slot, project):
        self._build_for(slot, project)

    def _build_for(self, slot, project):
        if not slot.provider or slot.allocation or slot.claim or slot.domain:
            return
        server = next(self.servers)
        self.world.projects[server] = project
        self.world.allocate(slot, server)
        try:
            self.world.claim(slot, server)
        except host.Refused:
            slot.allocation = None
            raise
        self.world.resource_update()
        self.world.define(slot, server)

    @event(slot=SLOTS)
    def give_back(self, slot):
        self._ask(slot, lambda record: requests.give_back(record, LIMIT))

    @event(slot=SLOTS, owner=PROJECTS, builder=st.none() | PROJECTS)
    def undo_a_delete(self, slot, owner, builder):
        """One rule, or few runs would get to the end of this story."""
        self._build_for(slot, owner)
        self._operator(slot, "hold")
        self._let_go(slot, set())
        self.world.run(rounds=2)
        self._ask(slot, lambda record: requests.give_back(record, LIMIT))
        if builder:
            self._build_for(slot, builder)

    @event(slot=SLOTS)
    def retire(self, slot):
        self._ask(slot, lambda record: requests.retire(record, None))

    def _ask(self, slot, request):
        if self._is_on_record(slot):
            self.world.steps_to_crash = None
            self.world.request(slot.address, request)
            record, drive = self.world.record(slot.address), slot.drive
            drive.given_back |= bool(record.give_back)
            if not record.hold:
                drive.held, drive.wanted_until = False, 0

    def _do_what_is_asked(self):
        super()._do_what_is_asked()
        for address in self.world.slots:
            if self.world.record(address).retirement:
                self.world.request(address, requests.unretire)
