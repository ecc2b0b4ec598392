"""A small model of a compute host, for running the real ledger and reconciler.

It knows whose bytes are on each drive, and raises as soon as a promise breaks.
"""

import contextlib
import dataclasses
import itertools

from oslo_config import cfg

from nova_pcicare import conf
from nova_pcicare.cleaners import base, roster
from nova_pcicare.devices import gate, host, observer, policy, reconciler
from nova_pcicare.devices.states import Cause


class Crash(BaseException):
    """kill -9"""


def make_policy(state_dir, **options):
    settings = cfg.ConfigOpts()
    conf.register(settings)
    for name, value in {"state_dir": str(state_dir), **options}.items():
        settings.set_override(name, value, group="pcicare")
    return policy.Policy.from_conf(settings, "host1")


@dataclasses.dataclass
class Drive:
    serial: str
    tenant: str | None = None
    erasures: int = 0


@dataclasses.dataclass
class Slot:
    address: str
    drive: Drive
    provider: host.Provider | None = None
    allocation: str | None = None
    claim: str | None = None
    domain: str | None = None

    def write_provider(self, **fields):
        self.provider = dataclasses.replace(
            self.provider, generation=self.provider.generation + 1, **fields
        )


class World(base.Cleaner):
    """Plays nova, libvirt, placement and the cleaner."""

    def __init__(self, state_dir, slots=2, **options):
        self.policy = make_policy(state_dir, **options)
        addresses = [f"0000:{0x81 + n // 32:02x}:{n % 32:02x}.0" for n in range(slots)]
        self.slots = {at: Slot(at, Drive(f"serial-{at}")) for at in addresses}
        self.living = {}
        self.causes = {}
        self.unreachable = set()
        self.cleaner_fails = False
        self.now = 0.0
        self.steps_to_crash = None
        self._uuids = (f"provider-{n}" for n in itertools.count())
        self.start()

    # The service

    def start(self):
        self.steps_to_crash = None
        self.tasks = []
        self.service = reconciler.Reconciler(
            self,
            roster.Roster({"model": self}),
            self.policy,
            observer.Observer(),
            clock=lambda: self.now,
            spawn=self.tasks.append,
        )
        self.gate = gate.Gate(self.service.register)
        writing = self.service.ledger.writing

        @contextlib.contextmanager
        def writing_between_steps():
            with writing() as book:
                yield book
                self.step()
            self.step()

        self.service.ledger.writing = writing_between_steps
        with contextlib.suppress(host.Unreachable):
            self.resource_update()

    def step(self, service=None):
        if self.steps_to_crash is not None:
            self.steps_to_crash -= 1
            if self.steps_to_crash < 0:
                raise Crash
        if service in self.unreachable:
            raise host.Unreachable(f"{service} to answer")

    def resource_update(self):
        self.step("placement")
        offers = self.service.register.offers(self._sightings())
        for address, offer in offers.items():
            slot = self.slots[address]
            if slot.provider is None:
                slot.provider = host.Provider(next(self._uuids), 2, offer.reserved)
            elif offer.reserved and not slot.provider.reserved:
                slot.write_provider(reserved=True)
            self.step()
        providers = {at: slot.provider for at, slot in self.slots.items()}
        self.service.register.published(providers)

    def run(self, seconds=0, rounds=8):
        """Let the service work with nothing in its way."""
        self.now += seconds
        for _ in range(rounds):
            self.service.schedule.wake_all()
            self.service.run_pass()
            while self.tasks:
                self.tasks.pop(0)()

    def record(self, address):
        with self.service.ledger.reading() as book:
            return book.get(address)

    def request(self, address, ask):
        with self.service.ledger.writing() as book:
            step = ask(book.get(address))
            book.put(step.record, step.note)

    # Nova

    def device(self, slot):
        uuid = slot.provider.uuid if slot.provider else ""
        return base.Device(slot.address, provider_uuid=uuid)

    def allocate(self, slot, server):
        self.living[server] = slot.allocation = server
        slot.write_provider()

    def claim(self, slot, server):
        self.gate.take([self.device(slot)], server, "project")
        slot.claim = server

    def define(self, slot, server):
        self.gate.confirm([self.device(slot)], server)
        assert slot.drive.tenant in (None, server), "never dirty"
        slot.domain = slot.drive.tenant = server

    def use_and_leave(self, slot, server, cause=Cause.DELETE):
        self.allocate(slot, server)
        self.claim(slot, server)
        self.resource_update()
        self.define(slot, server)
        slot.domain = slot.claim = slot.allocation = None
        self.causes[server] = cause
        if cause is Cause.DELETE:
            del self.living[server]

    # The reconciler's Host

    def locked(self):
        return contextlib.nullcontext()

    def _sightings(self):
        return [
            host.Sighting(self.device(slot), slot.claim, slot.provider)
            for slot in self.slots.values()
        ]

    def sightings(self):
        if not all(slot.provider for slot in self.slots.values()):
            self.resource_update()
        return self._sightings()

    def refresh(self, address):
        self.step("placement")
        slot = self.slots[address]
        return host.Sighting(self.device(slot), slot.claim, slot.provider)

    def publish(self, address, offer):
        self.step("placement")
        slot = self.slots[address]
        slot.write_provider(reserved=offer.reserved, traits=offer.traits)
        self.step("placement's reply")
        return slot.provider

    def drop_claim(self, address, server_uuid):
        self.step()
        self.slots[address].claim = None

    def domains(self):
        self.step("libvirt")
        return {
            address: host.Domain("guest", slot.domain)
            for address, slot in self.slots.items()
            if slot.domain
        }

    def consumers(self, provider_uuid):
        self.step("placement")
        return [
            slot.allocation
            for slot in self.slots.values()
            if slot.allocation and slot.provider.uuid == provider_uuid
        ]

    def server(self, uuid):
        self.step("the conductor")
        if uuid not in self.living:
            return host.Server(gone=True, reapable=True)
        if uuid in self.causes:
            return host.Server(cause=self.causes[uuid])
        return host.Server(lives_here=True)

    def reap(self):
        self.step("libvirt")
        for slot in self.slots.values():
            if slot.domain not in self.living:
                slot.domain = None

    # The cleaner

    def supports(self, device):
        return True

    def identify(self, device):
        return self.slots[device.address].drive.serial

    def clean(self, job):
        slot = self.slots[job.device.address]
        self.step()
        if slot.domain or slot.claim or slot.allocation == (slot.drive.tenant or ""):
            # Not an Exception, which would pass for a failed clean.
            raise LiveErase(slot)
        if self.cleaner_fails:
            raise base.CleanFailed("injected")
        if job.serial != slot.drive.serial:
            raise base.DeviceUnfit("another drive")
        job.save_checkpoint({"started": True})
        slot.drive.tenant = None
        slot.drive.erasures += 1
        self.step()
        return base.Report("model", "clear", serial=slot.drive.serial)


class LiveErase(BaseException):
    pass
