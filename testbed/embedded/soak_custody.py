"""The soak's events that move drives or lose records, and the cures for them."""

import re
import threading

from nova_pcicare.devices import traits
from nova_pcicare.devices.ledger import database
from testbed.embedded import faults, file_copies

EVENTS = {
    "renumber": 1,
    "swap_bays": 2,
    "pull_drive": 1,
    "plug_spare": 2,
    "put_back": 5,
    "bind_to_vfio": 1,
    "unreadable_serial": 1,
    "hold": 2,
    "lose_ledger": 1,
    "back_up_ledger": 1,
    "restore_ledger": 1,
    "rename_host": 0.5,
    "partition": 1,
    "dead_move": 1,
}
ALONE = set(EVENTS) - {"bind_to_vfio", "back_up_ledger"}
_HOLD, _FOREIGN = "an operator's hold", "the host's own data"
_KEEPER = "the data that is kept by server"


class CustodyEvents:
    """Part of ``Soak``. The last host has two drives with one serial number."""

    def install_drives(self, count):
        self.slots = [f"0000:81:{slot:02x}.0" for slot in range(count)]
        self.drives = [self.judge.add(h, at) for h in self.hosts for at in self.slots]
        self.twins = self.drives[-2:]
        self.twins[0].serial = self.twins[1].serial
        self.twin_slots = {twin: twin.address for twin in self.twins}
        self.on_hold, self.backups, self.disturbed = set(), {}, set()
        self.judge.wants = self._reason_to_keep
        self.copies = self.useFixture(file_copies.FileCopies(self))
        for host in self.hosts:
            self.add_host(host, count)

    def plugged(self):
        return list(self.judge.drives.values())

    def is_disturbed(self, host):
        return host in self.disturbed

    def _reason_to_keep(self, drive):
        if drive in self.on_hold:
            return _HOLD
        if self._is_claimed(drive):
            return "its server still has a claim"
        return drive.kept_for

    def _is_claimed(self, drive):
        service = self.computes.get(drive.host)
        return service is not None and any(
            (row.address, row.instance_uuid) == (drive.home, drive.tenant)
            for row in service.manager.rt.pci_tracker.pci_devs
            if "instance_uuid" in row and row.instance_uuid
        )

    def evacuate(self, server):
        host = server["OS-EXT-SRV-ATTR:host"]
        left = [drive for drive in self.judge.on(host) if self._is_in(drive, server)]
        moved = self.act(server, "evacuate", {})
        if moved["OS-EXT-SRV-ATTR:host"] != host:
            for drive in left:
                drive.kept_for = f"evacuated server {server['id']}"
        return moved

    def _is_in(self, drive, server):
        domains = [domain.UUIDString() for domain in self.judge.domains_on(drive)]
        return drive.tenant == server["id"] and server["id"] in domains

    def keep_drives_of(self, server):
        for drive in self.drives_of(server):
            drive.kept_for = f"{_KEEPER} {server['id']}"

    def _kept_by(self, server):
        return [d for d in self.drives if d.kept_for == f"{_KEEPER} {server['id']}"]

    def let_go_of_copies(self, server, action):
        """A confirm gives up the drives that were copied, and a revert their copies."""
        theirs = self._kept_by(server)
        for drive in theirs if action in ("confirmResize", "revertResize") else ():
            is_current = drive.host == self.show(server)["OS-EXT-SRV-ATTR:host"]
            twice = sum(other.data == drive.data for other in theirs) > 1
            if twice and is_current == (action == "revertResize"):
                drive.kept_for = None

    def check_nothing_is_lost(self, server, action):
        """A server that keeps its data and has just been moved still has it."""
        theirs = self._kept_by(server)
        if action == "evacuate":
            for drive in theirs if server["status"] == "ACTIVE" else ():
                drive.kept_for = f"evacuated server {server['id']}"
        elif server["status"] in ("ACTIVE", "VERIFY_RESIZE", "SHELVED_OFFLOADED"):
            here = self.judge.on(server["OS-EXT-SRV-ATTR:host"])
            in_guest = {d.data: d for d in here if self._is_in(d, server)}
            for drive in theirs:
                if copy := in_guest.get(drive.data):
                    copy.kept_for = drive.kept_for
                elif drive.address and not self.is_disturbed(drive.host):
                    self.judge.live_erases.append(f"{drive}: lost in {action}")

    def stop_keeping(self, server):
        for drive in self.drives:
            if server["id"] in (drive.kept_for or ""):
                drive.kept_for = None

    # Hardware

    def _with_power_off(self, host, slots):
        self.power_off(host)
        self.arrange(slots)
        self.start(host)
        for _ in range(2):
            server = self._pick("ACTIVE", "SHUTOFF", "ERROR")
            if server and server["OS-EXT-SRV-ATTR:host"] == host:
                self.act(server, "reboot", {"type": "HARD"})

    def _host_without_twins(self):
        return self.random.choice(self.hosts[:-1])

    def do_renumber(self):
        host = self._host_without_twins()
        self.disturbed.add(host)
        shifted = {
            drive: f"0000:81:{int(drive.address[8:10], 16) + 1:02x}.0"
            for drive in self.judge.on(host)
        }
        self._with_power_off(host, shifted)

    def do_swap_bays(self):
        host = self._host()
        pair = self.judge.on(host)
        if host == self.hosts[-1]:
            # Two clean ones may change places unnoticed, and with no harm.
            at_home = not self.is_disturbed(host)
            pair = self.twins if at_home and any(d.tenant for d in self.twins) else []
        if len(pair) < 2:
            return False
        one, other = self.random.sample(pair, 2)
        self.disturbed.add(host)
        self._with_power_off(host, {one: other.address, other: one.address})

    def do_pull_drive(self):
        drives = self.judge.on(host := self._host_without_twins())
        if len(drives) < 2:
            return False
        self.disturbed.add(host)
        self.arrange({self.random.choice(drives): None})

    def do_plug_spare(self):
        empty = [
            (host, address)
            for host in self.hosts[:-1]
            for address in self.slots
            if (host, address) not in self.judge.drives
        ]
        if not empty:
            return False
        host, address = self.random.choice(empty)
        self.drives.append(spare := self.judge.spare(host))
        spare.vfio = self.random.random() < 0.5
        if self.random.random() < 0.7:
            spare.write("backups".ljust(36))
            spare.kept_for = _FOREIGN
        self.arrange({spare: address})

    def do_put_back(self, host=None):
        if not (host or self.disturbed):
            return False
        host = host or self.random.choice(sorted(self.disturbed))
        drives = [drive for drive in self.drives if drive.host == host]
        if host == self.hosts[-1]:
            slots = self.twin_slots
        else:
            homes = {d.home: d for d in drives if self._is_claimed(d)}
            rest = [drive for drive in drives if drive not in homes.values()]
            free = [address for address in self.slots if address not in homes]
            slots = dict.fromkeys(drives) | dict(zip(rest, free))
            slots |= {drive: address for address, drive in homes.items()}
        self.disturbed.discard(host)
        self._with_power_off(host, slots)

    def mend_hardware(self):
        for drive in self.drives:
            drive.mute = False
        for host in self.hosts:
            self.do_put_back(host)

    def do_bind_to_vfio(self):
        drive = self.random.choice(self.drives)
        drive.vfio = not drive.vfio

    def do_unreadable_serial(self):
        for drive in self.drives:
            drive.mute = False
        self.random.choice(self.drives).mute = True

    # Records

    def _ledger_path(self, host):
        return database.Ledger(self.state_dir, host, 10).path

    def _record_of(self, drive):
        """Return what 'device show' says, if that is of this very drive."""
        if drive in self.twins and self.is_disturbed(drive.host):
            return None
        record = self.record(drive)
        return record if record and record.serial == drive.serial else None

    def _shows_hold(self, drive):
        found = self.traits(drive) if drive.address and self.provider(drive) else ()
        return traits.HELD in found and "CUSTOM_PCICARE_HELD_AS_PRECAUTION" not in found

    def do_hold(self):
        with_data = [d for d in self.plugged() if d.tenant and self._record_of(d)]
        if not with_data:
            return False
        drive = self.random.choice(with_data)
        if "had begun" not in self.ask("hold", drive):
            self.on_hold.add(drive)

    def do_back_up_ledger(self):
        host = self._host()
        with self.reconciler(host).ledger._lock:
            self.backups[host] = self._ledger_path(host).read_bytes()

    def do_lose_ledger(self):
        return self._replace_ledger(self._host(), None)

    def do_restore_ledger(self):
        host = self._host()
        return host in self.backups and self._replace_ledger(host, self.backups[host])

    def _replace_ledger(self, host, contents):
        """A hold that placement does not show goes with it, as the manual says."""
        if host == self.hosts[-1] and self.is_disturbed(host):
            return False
        self.on_hold -= {
            drive
            for drive in self.on_hold
            if drive.host == host
            and not (self._shows_hold(drive) and self._record_of(drive))
        }
        path = self._ledger_path(host)
        with self.reconciler(host).ledger._lock:
            path.unlink(missing_ok=True)
            if contents:
                path.write_bytes(contents)
        if self.random.random() < 0.5:
            self.restart(host)
        self.periodic(host)

    def do_rename_host(self):
        old = self._host()
        if self.is_disturbed(old) or old in self.down:
            return False
        for server in list(self.servers.values()):
            if (shown := self.show(server)) and shown["OS-EXT-SRV-ATTR:host"] == old:
                self._delete(server)
        if self.judge.connections[old].listAllDomains(0):
            # Nova refuses to start a new service on a hypervisor that has guests.
            return False
        new = f"{old[:5]}-{self.done['rename_host']}"
        self.rename(old, new)
        self.hosts[self.hosts.index(old)] = new
        for drive in self.drives:
            if drive.host == old:
                drive.host = new

    # Moves

    def do_partition(self):
        """Its server is evacuated, and the host comes back without a restart."""
        if not (server := self._pick("ACTIVE")):
            return False
        host = server["OS-EXT-SRV-ATTR:host"]
        self._force_down(host, True)
        try:
            moved = self.evacuate(server)
        finally:
            self.end_partition(host)
        self.do_periodic(host)
        if moved["status"] == "ACTIVE" and self.random.random() < 0.5:
            self._finish_move(self.migrate(server, host, expect=None))

    def do_dead_move(self):
        if not (server := self._pick("ACTIVE")):
            return False
        with faults.migration_dies(reached := threading.Event()):
            self.api.post_server_action(server["id"], {"migrate": None})
            self.wait_until(
                lambda: (
                    reached.is_set() or not self.show(server)["OS-EXT-STS:task_state"]
                ),
                "the migration to begin",
            )
        self.restart(server["OS-EXT-SRV-ATTR:host"])

    # The operator

    def attend_to_custody(self, drive, record):
        """Do what a drive says that it waits for. Return what that was."""
        waiting_for = record.waiting_for
        if drive in self.twins and self.is_disturbed(drive.host):
            return None
        if "device confirm" in waiting_for:
            return self._request("confirm", drive)
        unread = record.serial is None and record.state.value == "quarantined"
        if not (self._record_of(drive) or unread):
            return None
        if "device replace" in waiting_for and self.random.random() < 0.5:
            drive.is_replacement = True
            return self._request("replace", drive)
        if "device drop-claim" in waiting_for:
            return self._request("drop-claim", drive)
        if "device release" in waiting_for:
            # Only a hold that is shown as an operator's is given up on purpose.
            if record.held_on_request:
                self.on_hold.discard(drive)
            kind = re.search("held|quarantined", waiting_for)[0]
            if record.held_on_request and kind == "quarantined":
                return self._request("unhold", drive)
            return self._request("release", drive) and f"release ({kind})"
        return None

    def _request(self, verb, drive):
        kept_for = drive.kept_for
        if verb != "confirm":
            drive.kept_for = None
        for other in self.drives if verb == "replace" else ():
            # Its server goes on without it, and it is held if it comes back.
            if (other.host, other.home) == (drive.host, drive.address):
                other.kept_for = other.kept_for and other.kept_for.replace(
                    _KEEPER, "of"
                )
        status, _, said = self.run_command(
            "device", verb, drive.address, host=drive.host
        )
        if "Give the serial number" in said:
            status = self.run_command("device", verb, drive.serial, host=drive.host)[0]
        if status:
            drive.kept_for = kept_for
            return None
        return verb
