import dataclasses
import json

import testtools

from nova_pcicare.devices.ledger import serialiser
from nova_pcicare.devices.rules import contents
from nova_pcicare.devices.rules.drive import Inspect, Stage
from nova_pcicare.devices.rules.states import Cause, State

FORMAT_4 = """{"slot": {"address": "0000:81:00.0", "cleaner": "nvme",
"resource_class": "CUSTOM_NVME", "provider_uuid": "p", "generation": 3,
"offered": false, "shown": ["U"], "claimants": ["s"], "other_claim": null,
"wrong_drive": null}, "state": "in-use", "since": 1.5, "present": true,
"waiting_for": null, "obstacle": {"migration": null, "failed_migration": null,
"forecast": null}, "drive_id": "d", "serial": "S", "sighting": {"insertion": "boot/1",
"identified": true, "doubt": null, "doubted_in": null, "settled_in": null,
"missed": false}, "baseline": {"namespaces": []}, "traits": ["T"], "pristine": false,
"contents": {"kind": "server", "tenant": {"server_uuid": "s", "project_id": "j",
"after_migration": 0, "cause": "evacuate"}}, "seal": {"counters": {"commands": 7,
"data_units": 2}, "proven": true, "current": true, "fingerprint": null},
"gap": {"exposure": 2, "why": "away", "wanted": false}, "inspect": "first",
"claimed_at": "0000:81:00.0", "delay_served": 2, "attempt": {"failures": 1,
"failure": null, "host_fault": null, "checkpoint": null, "progress": null,
"began": false}, "orders": {"trust": null, "skip_delay": false, "drop_claim": false,
"replacing": null}, "hold": {"reason": "why", "requested": true},
"give_back": {"seconds": 60}, "retirement": {"fate": "lost", "written_off": true},
"qualification": {"id": "q", "methods": ["m"], "recreate": false, "stage": "done",
"report": {}, "reason": null}}"""
#: Any other change is a new format of the ledger, and needs a migration.
ADDED_SINCE = {
    "sighting": {"pcie_serial": None},
    "slot": {"is_storage": False, "copyable": False},
}


class SerialiserTest(testtools.TestCase):
    def test_a_stored_drive_is_read_and_written_back_whole(self):
        drive = serialiser.loads(FORMAT_4)
        self.assertIs(State.IN_USE, drive.state)
        self.assertIs(Inspect.FIRST, drive.inspect)
        self.assertIs(Cause.EVACUATE, drive.cause)
        self.assertIs(contents.Exposure.AWAY, drive.gap.exposure)
        self.assertIs(Stage.DONE, drive.qualification.stage)
        expected = json.loads(FORMAT_4) | {"copy": None}
        for part, added in ADDED_SINCE.items():
            expected[part] |= added
        expected["contents"]["tenant"]["only_copy"] = False
        self.assertEqual(expected, json.loads(serialiser.dumps(drive)))

    def test_each_kind_of_contents(self):
        for found in (
            contents.Erased(contents.Tenant("s"), "certificate"),
            contents.Erased(trusted="it is new"),
            contents.Unknown("it was away", has_data=False),
        ):
            drive = dataclasses.replace(serialiser.loads(FORMAT_4), contents=found)
            self.assertEqual(drive, serialiser.loads(serialiser.dumps(drive)))
