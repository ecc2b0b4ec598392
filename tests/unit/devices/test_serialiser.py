import dataclasses
import json

import testtools

from nova_pcicare.devices.ledger import serialiser
from nova_pcicare.devices.rules.record import Inspect, Record
from nova_pcicare.devices.rules.states import Cause, State

#: A change here is a new format of the ledger, and needs a migration.
FORMAT_2 = """{"address": "0000:81:00.0", "state": "in-use", "since": 1.5,
"present": true, "cleaner": "nvme", "waiting_for": null, "failed_migration": null,
"forecast": null, "drive_id": "d", "serial": "S", "identified": true,
"insertion": "boot/1", "doubt": null, "doubted_insertion": null, "fingerprint": null,
"baseline": {"namespaces": []}, "traits": ["T"], "pristine": false, "look": "first",
"provider_uuid": "p", "generation": 3, "offered": false, "shown": ["U"],
"claimants": ["s"], "other_claim": null, "wrong_drive": null, "server_uuid": "s",
"project_id": "j", "claimed_at": "0000:81:00.0", "after_migration": 0,
"cause": "evacuate", "delay_served": 2, "attempts": 1, "failure": null,
"host_fault": null, "checkpoint": null, "progress": null, "hold": "why", "trust": null,
"hold_requested": true, "skip_delay": false, "drop_claim": false, "replacing": null}"""
ADDED_SINCE = dict.fromkeys(
    ["qualification", "resource_class", "given_back", "retired"]
)
ADDED_SINCE |= {"intact": False, "written_off": False}


class SerialiserTest(testtools.TestCase):
    def test_a_stored_record_is_read_and_written_back_whole(self):
        record = serialiser.loads(FORMAT_2)
        self.assertIs(State.IN_USE, record.state)
        self.assertIs(Inspect.FIRST, record.inspect)
        self.assertIs(Cause.EVACUATE, record.cause)
        self.assertEqual(
            json.loads(FORMAT_2) | ADDED_SINCE, json.loads(serialiser.dumps(record))
        )

    def test_every_field_is_stored(self):
        fields = [field.name for field in dataclasses.fields(Record)]
        self.assertEqual(sorted(fields), sorted(serialiser.FIELDS.values()))
