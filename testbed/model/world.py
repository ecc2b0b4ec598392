"""A small model of a compute host, for running the real ledger and reconciler.

It follows physical drives, knows whose bytes are on each, and raises as soon as a
promise breaks.
"""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import types

from oslo_config import cfg

from nova_pcicare import conf
from nova_pcicare.cleaners import base, registry
from nova_pcicare.cleaners.nvme.shapes import Shape
from nova_pcicare.devices import host, observer, service
from nova_pcicare.devices.copies import source
from nova_pcicare.devices.rules import facts, settings
from nova_pcicare.devices.rules.states import Cause
from nova_pcicare.hardware import writer_lock
from testbed.model import limits


class Crash(BaseException):
    """kill -9"""


class LiveErase(BaseException):
    """Not an Exception, which would pass for a failed clean."""


def make_settings(state_dir, name="host1", **options):
    loaded = cfg.ConfigOpts()
    conf.register(loaded)
    for option, value in {"state_dir": str(state_dir), **options}.items():
        loaded.set_override(option, value, group="pcicare")
    return settings.Settings.from_conf(loaded, name)


@dataclasses.dataclass(eq=False)
class Drive:
    serial: str
    tenant: str | None = None
    erasures: int = 0
    #: Bound to vfio-pci, so that only a probe reads its serial number.
    vfio: bool = False
    #: Not even a probe does.
    mute: bool = False
    #: At some time it was mute, or in no slot.
    was_hidden: bool = False
    #: An operator has let its data go to the project that wrote it.
    given_back: bool = False
    #: An operator has asked for it to be kept.
    held: bool = False
    #: Its data is wanted until then, unless an operator gives it up.
    wanted_until: float = 0
    #: Its data was written on another machine.
    lent: bool = False
    writes: int = 0
    #: Some drives' counters never move.
    counts: bool = True


@dataclasses.dataclass(eq=False)
class Slot:
    address: str
    drive: Drive | None
    insertion: int = 0
    #: Nova lists only what it found when it started.
    listed: bool = True
    provider: facts.Provider | None = None
    allocation: str | None = None
    claim: str | None = None
    note: object = None
    domain: str | None = None
    running: bool = False
    #: The drive that has the data of the claim's server.
    expected: Drive | None = None
    #: The drive that an operator has asked to replace that one.
    replacement: Drive | None = None

    def write_provider(self, **fields):
        self.provider = dataclasses.replace(
            self.provider, generation=self.provider.generation + 1, **fields
        )

    def plug(self, drive):
        """A guest that runs loses its device, and does not get the next one."""
        old, self.drive, self.running = self.drive, drive, False
        self.insertion += 1
        if old and not drive:
            old.was_hidden = True
        return old


class World(base.Cleaner):
    """Plays nova, libvirt, placement, and a cleaner that checks no serial number."""

    def __init__(self, state_dir, slots=2, serials=(), **options):
        self.settings = make_settings(state_dir, **options)
        addresses = [f"0000:{0x81 + n // 32:02x}:{n % 32:02x}.0" for n in range(slots)]
        named = dict(zip(addresses, serials))
        self.slots = {
            at: Slot(at, Drive(named.get(at, f"serial-{at}"))) for at in addresses
        }
        self.living = {}
        self.causes = {}
        #: Of servers that name theirs. The others are all of "project".
        self.projects = {}
        self.dead_moves = set()
        #: The confirmed migration of each server that has left, and keeps its data.
        self.migrated = {}
        #: The drive of each server whose claim was caught between two slots.
        self.unclaimed = {}
        self.has_lost_a_ledger = False
        self.after_losing_a_provider = lambda: None
        self.requests_left = []
        self.unreachable = set()
        self.cleaner_error = None
        self.paused = False
        self.now = 0.0
        self.steps_to_crash = None
        self.observer = observer.Observer()
        self._uuids = (f"provider-{n}" for n in itertools.count())
        self.start()

    # The service

    def start(self):
        self.steps_to_crash = None
        self.tasks = []
        for slot in self.slots.values():
            slot.listed = slot.drive is not None
            if slot.provider and not (slot.listed or slot.allocation):
                slot.provider = None
                self.after_losing_a_provider()
            if not (slot.listed or slot.claim):
                slot.note = None
        self.service = service.DeviceService(
            self,
            self.cleaners(),
            self.settings,
            [self.observer],
            clock=lambda: self.now,
            spawn=self.tasks.append,
        )
        self.reconciler = self.service._reconciler
        # Tasks run only when a test says so, so a claim must not wait for one.
        stop = self.reconciler.workers.stop
        self.reconciler.workers.stop = lambda timeout, only=None: stop(0, only)
        with writer_lock.writing(self.reconciler.ledger.service_lock):
            pass  # The reconciler's thread, which does not run here, makes this file.
        writing = self.reconciler.ledger.writing

        @contextlib.contextmanager
        def writing_between_steps():
            with writing() as tables:
                yield tables
                self.step()
            self.step()

        self.reconciler.ledger.writing = writing_between_steps
        with contextlib.suppress(host.Unreachable):
            self.resource_update()

    def cleaners(self):
        cleaners = registry.Registry({"model": self})
        cleaners.copying = self._copying
        return cleaners

    def step(self, service=None):
        if self.steps_to_crash is not None:
            self.steps_to_crash -= 1
            if self.steps_to_crash < 0:
                raise Crash
        if service in self.unreachable:
            raise host.Unreachable(f"{service} to answer")

    def resource_update(self):
        self.step("placement")
        offers = self.service.offers(self._listings())
        for address, offer in offers.items():
            slot = self.slots[address]
            if slot.provider is None:
                uuid = next(self._uuids)
                slot.provider = facts.Provider(uuid, 2, offer.reserved, offer.traits)
            elif offer.reserved and not slot.provider.reserved:
                slot.write_provider(reserved=True)
            self.step()
            if slot.provider.traits != offer.traits:
                slot.write_provider(traits=offer.traits)
        self.service.published({at: self.slots[at].provider for at in offers})

    def run(self, seconds=0, rounds=8):
        """Let the service work with nothing in its way."""
        self.now += seconds
        for _ in range(rounds):
            self.reconciler.schedule.wake_all()
            self.reconciler.run_pass()
            while self.tasks:
                self.tasks.pop(0)()

    def record(self, address):
        with self.reconciler.ledger.reading() as tables:
            return tables.get(address)

    def request(self, address, ask):
        with self.reconciler.ledger.writing() as tables:
            step = ask(tables.get(address))
            tables.put(step.drive, step.note)

    def pause(self, paused=True):
        with self.reconciler.ledger.writing() as tables:
            tables.paused = paused
        self.paused = paused

    # Nova

    def device(self, slot):
        uuid = slot.provider.uuid if slot.provider else ""
        return base.Device(slot.address, provider_uuid=uuid)

    def allocate(self, slot, server):
        self.living[server] = slot.allocation = server
        slot.write_provider()

    def claim(self, slot, server):
        project = self.projects.get(server)
        # Only a build can have a drive that was given back.
        building = project is not None
        self.service.claim(
            [self.device(slot)], server, project or "project", 0, building
        )
        self.reconciler.unstarted.discard(server)
        slot.claim, slot.expected = server, slot.drive

    def define(self, slot, server):
        """Start a guest, or start it again."""
        slot.running = False
        claims = {slot.address: self.claims().get(slot.address)}
        self.service.require_own_drives(server, claims)
        drive = slot.drive
        if drive is None:
            raise host.Refused("by libvirt")
        if limits.passes_for_its_twin(self, slot):
            raise host.Refused("by the judge, since no host could tell")
        theirs = self.projects.get(drive.tenant, "project") == self.projects.get(server)
        given_back = drive.given_back and theirs
        assert drive.tenant in (None, server) or given_back, "never dirty"
        assert drive in (slot.expected, slot.replacement), "never dirty: not its drive"
        slot.domain = drive.tenant = server
        slot.expected, slot.replacement, slot.running = drive, None, True
        drive.writes += 1

    def start_again(self, slot):
        """Start the guest of a slot's server, wherever its drive is now."""
        server, slot.running = slot.claim, False
        self.service.follow_drives(server, {slot.address: self.claims()[slot.address]})
        (now,) = (each for each in self.slots.values() if each.claim == server)
        if now.domain in (None, server):
            self.define(now, server)

    def stop(self, slot):
        if slot.running:
            slot.drive.writes += 1
        slot.running = False
        claims = {slot.address: self.claims().get(slot.address)}
        self.service.guest_stopped(slot.claim, claims)

    def copy_away(self, slot, migration):
        """Raise unless a destination now has the stopped server's data."""

        def destination(operation, **arguments):
            self.step("placement's reply")
            return [{"serial": "its new drive", "certificate": ""}]

        place = self.settings.host, "host2", [slot.address], "127.0.0.1", (0, 0)
        journey = source.Journey(slot.claim, migration, *place, destination)
        self.service.require_own_slots(slot.claim, journey.slots)
        if limits.passes_for_its_twin(self, slot):
            raise host.Refused("by the judge, since no host could tell")
        self.service.source_of(journey).copy(lambda fraction: None)

    @contextlib.contextmanager
    def _copying(self, job, borrow):
        slot, drive = self.slots[job.device.address], self._opened(job.device)
        assert drive in (slot.expected, slot.replacement), "never lost: another drive"
        assert drive.tenant in (None, slot.claim) or drive.given_back, "never dirty"
        yield types.SimpleNamespace(
            expose=Shape,
            send=lambda *place: (0, ""),
            admit=lambda certificate: None,
            progress=lambda: (0, True),
        )

    def boot(self, slot, server):
        self.allocate(slot, server)
        self.claim(slot, server)
        self.resource_update()
        self.define(slot, server)

    def use_and_leave(self, slot, server, cause=Cause.DELETE):
        self.boot(slot, server)
        self.leave(slot, cause)

    def leave(self, slot, cause=Cause.DELETE):
        self.causes[slot.claim] = cause
        if cause is Cause.DELETE:
            del self.living[slot.claim]
        slot.domain = slot.claim = slot.allocation = None
        slot.running = False

    # The reconciler's Host

    def locked(self):
        return contextlib.nullcontext()

    def _listing(self, slot):
        last = slot.note and slot.note.server_uuid
        return facts.Listing(self.device(slot), slot.claim, slot.provider, last)

    def _listings(self):
        return [self._listing(slot) for slot in self.slots.values() if slot.listed]

    def listings(self):
        if not all(listing.provider for listing in self._listings()):
            self.resource_update()
        return self._listings()

    def refresh(self, address):
        self.step("placement")
        return self._listing(self.slots[address])

    def publish(self, address, offer):
        self.step("placement")
        slot = self.slots[address]
        slot.write_provider(reserved=offer.reserved, traits=offer.traits)
        self.step("placement's reply")
        return slot.provider

    def drop_claim(self, address, server_uuid):
        self.step()
        self.slots[address].claim = None

    def relocate(self, moves):
        self.step("placement")
        servers = {move.claim.server_uuid: self.slots[move.new] for move in moves}
        if any(slot.allocation not in (None, *servers) for slot in servers.values()):
            raise host.Unreachable("placement to accept our request")
        self._move("allocation", servers)
        for slot in servers.values():
            slot.write_provider()
        self.step("libvirt")
        self._move("domain", servers)
        self.step()
        for slot in (self.slots[move.old] for move in moves if move.old):
            assert not slot.running, "never lost: its claim moved under its guest"
            self.unclaimed[slot.claim], slot.claim = slot.expected, None
            slot.replacement = None
        self.step("the conductor")
        for move in moves:
            slot, server = self.slots[move.new], move.claim.server_uuid
            assert slot.claim is None, "never lost: another server's claim was taken"
            slot.claim, slot.note = server, move.claim
            slot.expected = self.unclaimed.pop(server)
            self.step()

    def _move(self, holder, servers):
        """A slot of the model has room for one domain, so a leftover one goes."""
        held = {getattr(slot, holder) for slot in self.slots.values()}
        for slot in self.slots.values():
            if getattr(slot, holder) in servers:
                setattr(slot, holder, None)
        for server in held & servers.keys():
            setattr(servers[server], holder, server)

    def lacks_a_device(self, server_uuid):
        self.step("the conductor")
        return server_uuid in self.unclaimed

    def start_tracking(self):
        pass

    def claims(self):
        return {
            at: slot.note
            if slot.note and slot.note.server_uuid == slot.claim
            else facts.Claim(slot.claim)
            for at, slot in self.slots.items()
            if slot.claim
        }

    def note_claim(self, address, claim):
        self.slots[address].note = claim

    def left_requests(self):
        return list(self.requests_left)

    def withdraw(self, requests):
        self.step("placement")
        self.requests_left = [r for r in self.requests_left if r not in requests]

    def usable_traits(self, names):
        return frozenset(names)

    def addresses(self):
        return list(self.slots)

    def other_addresses(self):
        return []

    def device_at(self, address):
        return base.Device(address)

    def presence(self, address):
        slot = self.slots[address]
        if slot.drive is None:
            return facts.Presence(present=False)
        return facts.Presence(insertion=f"{address}/{slot.insertion}")

    def poll(self):
        self.step("libvirt")

    def has_service(self, name):
        self.step("the conductor")
        return name == self.settings.host

    def domains(self):
        self.step("libvirt")
        return {
            address: facts.Domain("guest", slot.domain, slot.running)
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

    def server(self, uuid, after_migration=None):
        self.step("the conductor")
        if uuid not in self.living:
            return facts.Server(gone=True, reapable=True)
        if uuid in self.dead_moves:
            return facts.Server(Cause.MOVE, moving=f"move-of-{uuid}", move_died=True)
        if uuid in self.migrated:
            arrived = frozenset({self.migrated[uuid]})
            return facts.Server(Cause.MOVE, misses_any=True, arrived=arrived)
        if uuid in self.causes:
            return facts.Server(cause=self.causes[uuid])
        return facts.Server(lives_here=True)

    def reap(self):
        self.step("libvirt")
        for slot in self.slots.values():
            if slot.domain not in self.living:
                slot.domain, slot.running = None, False

    # The cleaner

    def supports(self, device):
        return True

    def identify(self, device):
        slot = self.slots[device.address]
        drive = slot.drive
        hidden = drive is None or drive.vfio or drive.mute or slot.running
        return None if hidden else drive.serial

    def inspect(self, device):
        return base.Inspection(serial=self._opened(device).serial)

    def write_counters(self, device):
        drive = self._opened(device)
        return base.WriteCounters(drive.writes * drive.counts, 0)

    def find_data(self, job):
        return "data" if self._opened(job.device).tenant else None

    def _opened(self, device):
        slot = self.slots[device.address]
        if slot.running:
            raise base.DeviceBusy("a guest has it")
        if slot.drive is None or slot.drive.mute:
            raise base.CleanFailed("it does not answer")
        return slot.drive

    def clean(self, job):
        slot = self.slots[job.device.address]
        self.step()
        if why := self._reason_to_keep(slot):
            raise LiveErase(why, slot)
        if self.cleaner_error:
            raise self.cleaner_error
        drive = self._opened(job.device)
        job.save_checkpoint({"started": True})
        drive.tenant, drive.wanted_until, drive.given_back = None, 0, False
        drive.lent = False
        drive.erasures += 1
        drive.writes += 1
        self.step()
        return base.Report("model", "clear", serial=drive.serial)

    def _reason_to_keep(self, slot):
        drive = slot.drive
        if drive is None:
            return None
        replacing = slot.replacement is drive and not slot.running
        if (slot.domain or slot.claim) and not replacing:
            return "its slot is in use"
        if drive.held or self.paused:
            return "an operator said so"
        if drive.tenant and slot.allocation == drive.tenant:
            return "its server has an allocation"
        if drive.tenant and any(s.claim == drive.tenant for s in self.slots.values()):
            return "its server has a claim"
        if drive.tenant in self.living and drive.tenant in self.unclaimed:
            return "its server's claim is on its way"
        if drive.tenant in self.living and self.now < drive.wanted_until:
            lost = drive.tenant in self.migrated
            return "never lost: it is the only copy" if lost else "its data is wanted"
        return None
