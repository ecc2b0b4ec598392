"""One rule for conflicts, and only an outage is called one."""

import json
from unittest import mock

import fixtures
from keystoneauth1 import exceptions as keystone_errors
import requests
import testtools

from nova_pcicare.boundary import placement


def answer(status, body=None, **error):
    response = requests.Response()
    response.status_code = status
    response._content = json.dumps(body or {"errors": [error]}).encode()
    return response


class PlacementTest(testtools.TestCase):
    def test_each_failure_has_its_own_error(self):
        for outcome, kind in (
            (keystone_errors.ConnectFailure(), placement.Outage),
            (answer(503), placement.Outage),
            (keystone_errors.Unauthorized(), placement.PlacementError),
            (answer(403), placement.PlacementError),
            (answer(404), placement.NotFound),
            (answer(409, code="placement.inventory.inuse"), placement.Refused),
            (answer(409, code="placement.concurrent_update"), placement.Conflict),
            (answer(500, detail="Deadlock found"), placement.Conflict),
            (KeyError("a bug of ours"), KeyError),
        ):
            client = placement.Placement(mock.Mock(**{"get.side_effect": [outcome]}))
            self.assertRaises(kind, client.send, "get", "/")

    def test_a_change_that_lost_a_race_starts_from_what_the_winner_wrote(self):
        self.useFixture(fixtures.MockPatch("time.sleep"))
        client = mock.Mock()
        client.get.side_effect = [
            answer(200, {"traits": found, placement.GENERATION: len(found)})
            for found in ([], ["THEIRS"])
        ]
        lost = answer(409, code="placement.concurrent_update")
        client.put.side_effect = [lost, answer(200)]

        placement.Placement(client).change("a", "traits", lambda old: [*old, "OURS"])

        wanted = {"traits": ["THEIRS", "OURS"], placement.GENERATION: 1}
        self.assertEqual(wanted, client.put.call_args.args[1])
