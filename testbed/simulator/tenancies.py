"""Lets hostile tenants have simulated drives, and judges each clean.

The judge looks inside the simulator, and believes nothing that the cleaner says.
"""

import collections
import dataclasses
import json
import random
import re

import fixtures

from nova_pcicare.cleaners import base
from nova_pcicare.cleaners.nvme import drive as remote_drive
from nova_pcicare.cleaners.nvme.cleaner import NvmeCleaner
from nova_pcicare.conf.nvme import METHODS
from testbed.simulator import profiles, simulated_drives
from testbed.simulator.hostile_tenant import HostileTenant

DEVICE = base.Device("0000:81:00.0")
SECRET = b"TENANT"
TENANTS_OF_A_DRIVE = 5
_ATTEMPTS = 3
_CURE = re.compile(r"[Pp]ower[- ]cycle|PSID|relearn|retire|Replace")
_REASONS = {
    "firmware": "firmware changed",
    "firmware slot": "has not gone back",
    "boot partition": "was rewritten",
    "Opal owner": "owner password",
    "lockdown": "[Ll]ockdown",
    "write protection": "write-protected",
}


class Violation(AssertionError):
    pass


def run(directory, seeds):
    """Give each seed's drive its tenants. Return how many ended in each way."""
    outcomes = collections.Counter()
    with simulated_drives.SimulatedDrives() as bay:
        # These drives never hang, and a thread for each command is most of the cost.
        bay.useFixture(
            fixtures.MockPatchObject(remote_drive, "patiently", lambda work, *_: work())
        )
        for seed in seeds:
            outcomes.update(_Life(directory, bay, seed).outcomes())
    return outcomes


class _Life:
    def __init__(self, directory, bay, seed):
        self._seed, self._lock = seed, directory / "lock"
        chance = self._chance = random.Random(seed)
        if chance.random() < 0.4:
            working = [one for one in profiles.MODELS if one["nn"] != 0]
            self._settings = profiles.settings(chance.choice(working))
        else:
            self._settings = profiles.generated(chance)
        self._locks_down = chance.random() < 0.3
        conf = simulated_drives.configuration(
            directory,
            nvme_methods=METHODS[chance.choice([0, 0, 0, 3, 5]) :],
            nvme_lockdown=self._locks_down,
        )
        self._cleaner, self._bay = NvmeCleaner(conf), bay
        self._install()

    def _install(self):
        drive = self._drive = self._bay.add(DEVICE.address, **self._settings)
        if drive.firmware_slots > 1:
            drive.firmware.slots[2] = "OLDER"
            drive.firmware.needs_power_cycle = self._chance.random() < 0.2
        self._installed = self._lasting_state()
        self._sizes = self._namespace_bytes()
        self._baseline = _as_stored(self._cleaner.inspect(DEVICE).layout)

    def outcomes(self):
        for _ in range(TENANTS_OF_A_DRIVE):
            self._tenant = HostileTenant(self._drive, self._chance, SECRET)
            self._tenant.run(self._chance.randint(1, 12))
            yield self._outcome()

    def _outcome(self):
        reason = self._clean()
        if reason is None:
            return "came back"
        self._require(_CURE.search(reason), f"no cure is named: {reason}")
        kinds = [kind for kind, words in _REASONS.items() if re.search(words, reason)]
        self._require(kinds, f"it could have come back: {reason}")
        if not self._is_beyond_repair():
            # What the reason tells the operator to do must work.
            self._drive.reset(power_cycle=True)
            again = self._clean()
            self._require(again is None, f"a power cycle did not cure it: {again}")
            self._require(re.search("ower.cycle", reason), f"wrong cure: {reason}")
            return f"quarantined for {kinds[0]}, and back after a power cycle"
        self._install()
        return f"quarantined for {kinds[0]}"

    def _clean(self):
        """Retry as the reconciler does. Return the reason for a quarantine."""
        saved = {}

        def save(checkpoint):
            saved.clear()
            saved.update(_as_stored(checkpoint))

        job = base.Job(
            DEVICE, self._lock, self._drive.serial, self._baseline, save_checkpoint=save
        )
        for _ in range(_ATTEMPTS):
            try:
                report = self._cleaner.clean(
                    dataclasses.replace(job, checkpoint=dict(saved))
                )
            except (base.DeviceBusy, base.HostFault) as error:
                self._require(False, f"it would wait for ever: {error}")
            except base.DeviceUnfit as error:
                return str(error)
            except base.CleanFailed as error:
                reason = str(error)
            else:
                self._baseline = _as_stored(report.baseline)
                self._judge(report)
                return report.unfit_reason
        return reason

    def _judge(self, report):
        drive = self._drive
        # No namespace can have what lies beyond the last whole unit, once the
        # factory's is gone.
        whole = any(one.has_tail for one in drive.namespaces.values())
        reach = drive.capacity if whole else drive.unit * drive.unit_count
        pages = drive.media.pages.items()
        kept = any(SECRET in page for number, page in pages if number << 12 < reach)
        self._require(not kept, "the tenant's data is still there")
        if "TENANTFW" in drive.firmware.slots.values():
            self._require(report.level == "unknown", "its firmware was believed")
        if report.unfit_reason:
            return
        for name, found in self._lasting_state().items():
            expected = self._installed[name]
            self._require(found == expected, f"{name} is {found}, not {expected}")
        for index, size in enumerate(self._namespace_bytes()):
            lost = self._sizes[index] - size
            self._require(0 <= lost <= drive.capacity // 100, f"{lost} bytes are lost")
        ours = {(1, 0, opcode) for opcode in (0x10, 0x11, 0x24, 0x81)}
        wanted = ours if self._locks_down and drive.has_lockdown else set()
        found = drive.lockdown.prohibited
        self._require(found == wanted, f"it prohibits {found}")

    def _lasting_state(self):
        drive, firmware = self._drive, self._drive.firmware
        boots = firmware.slots[firmware.next or firmware.active]
        return {
            "firmware": (firmware.running, boots, dict(firmware.slots)),
            "boot partitions": (firmware.active_boot, [*map(hash, firmware.boot)]),
            "features": drive.features.changed(),
            "owner": drive.owned,
            "binding": drive.binding(),
            "namespaces": [
                (
                    nsid,
                    one.flbas,
                    one.dps,
                    one.shared,
                    one.command_set,
                    one.write_protected,
                    set(one.controllers),
                    dict(one.reserved.keys),
                )
                for nsid, one in sorted(drive.namespaces.items())
            ],
        }

    def _namespace_bytes(self):
        drive = self._drive
        namespaces = (one for _, one in sorted(drive.namespaces.items()))
        return [drive.blocks(one) * drive.sizes(one)[0] for one in namespaces]

    def _is_beyond_repair(self):
        drive = self._drive
        return (
            drive.owned
            or "TENANTFW" in drive.firmware.slots.values()
            or any(SECRET in partition for partition in drive.firmware.boot)
            or any(one.write_protected == 3 for one in drive.namespaces.values())
        )

    def _require(self, condition, problem):
        if not condition:
            raise Violation(
                f"Seed {self._seed}: {problem}. The tenant did {self._tenant.done} "
                f"on {self._settings}."
            )


def _as_stored(value):
    return json.loads(json.dumps(value))
