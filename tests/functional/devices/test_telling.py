"""What tenants and monitoring are told of a drive's data."""

import json
import re
from unittest import mock

from nova import objects
import oslo_messaging
from oslo_messaging.notify import _impl_test as sent_notifications

from testbed.embedded import cloud

ACTION = "nova.objects.InstanceAction"


class ServerEventsTest(cloud.JudgedCloud):
    READABLE = True

    def events(self, server):
        url = f"/servers/{server['id']}/os-instance-actions"
        found = self.api.api_get(url).body["instanceActions"]
        return [event for event in found[::-1] if event["action"].startswith("device_")]

    def told(self, server, *actions):
        def names():
            return tuple(event["action"] for event in self.events(server))

        self.wait_until(lambda: names() == actions, names)
        return self.events(server)

    def all_was_dealt_with(self):
        with self.reconciler().ledger.reading() as tables:
            return tables.cursor("server events") == tables.journal.head().sequence

    def test_a_deleted_server_shows_its_erase_and_nothing_of_the_host(self):
        (drive,) = self.add_host()
        server = self.boot()
        self.delete(server)

        (event,) = self.told(server, "device_erased")

        certificate = json.loads(self.ask("certificate", drive, "-f", "json"))
        self.assertIn(certificate["id"], event["message"])
        self.assertEqual(server["tenant_id"], event["project_id"])
        self.assertEqual(server["user_id"], event["user_id"])
        url = f"/servers/{server['id']}/os-instance-actions/{event['request_id']}"
        shown = json.dumps(self.api.api_get(url).body)
        for secret in (drive.host, drive.serial, drive.address):
            self.assertNotIn(secret, shown)

    def test_a_migration_and_a_shelve_say_that_data_was_left_behind(self):
        self.flags(group="pcicare", erase_delay=["move:3600", "shelve:3600"])
        (first,), (second,) = self.add_host(), self.add_host("host2")
        server = self.boot("host1")

        self.migrate(server)
        self.act(server, "confirmResize")
        (moved,) = self.told(server, "device_data_left")
        self.ask("clean", first)
        self.told(server, "device_data_left", "device_erased")
        self.act(server, "shelve")

        *_, shelved = self.told(
            server, "device_data_left", "device_erased", "device_data_left"
        )
        self.assertIn("migration", moved["message"])
        self.assertIn("shelving", shelved["message"])
        self.assert_kept(second, server)

    def test_a_second_erase_is_not_news_to_the_last_tenant(self):
        (drive,) = self.add_host()
        first = self.boot()
        self.delete(first)
        self.assert_comes_back(drive)
        self.ask("clean", drive)
        self.assert_comes_back(drive, erasures=2)

        second = self.boot()
        self.delete(second)

        self.told(second, "device_erased")
        self.assertEqual(1, len(self.events(first)))

    def test_an_outage_delays_no_erase_and_the_event_comes_once(self):
        (drive,) = self.add_host()
        server, create = self.boot(), objects.InstanceAction.create

        def reply_is_lost(action):
            create(action)
            raise oslo_messaging.MessagingTimeout("no reply")

        down = oslo_messaging.MessagingTimeout("down")
        with mock.patch(f"{ACTION}.create", side_effect=down) as refused:
            self.delete(server)
            self.assert_comes_back(drive)
            self.wait_until(lambda: refused.called, "a first try")
            self.stop("host1")
        with mock.patch(f"{ACTION}.create", reply_is_lost):
            self.start("host1")
            self.told(server, "device_erased")

        later = self.boot()
        self.delete(later)
        self.told(later, "device_erased")
        self.assertEqual(1, len(self.events(server)))

    def test_what_happened_while_events_were_off_is_never_told(self):
        self.flags(group="pcicare", server_events=False)
        (drive,) = self.add_host()
        unseen = self.boot()
        self.delete(unseen)
        self.assert_comes_back(drive)
        self.wait_until(self.all_was_dealt_with, "the journal to be followed")

        self.flags(group="pcicare", server_events=True)
        self.restart()
        seen = self.boot()
        self.delete(seen)

        self.told(seen, "device_erased")
        self.assertEqual([], self.events(unseen))


class NotificationsTest(cloud.JudgedCloud):
    READABLE = True
    OPTIONS = {"clean_new_devices": True, "max_clean_attempts": 1}

    def heard(self, *events):
        def payloads():
            sent = [message for _, message, *_ in sent_notifications.NOTIFICATIONS]
            return [
                (m["event_type"].removeprefix("pcicare.device."), m["payload"])
                for m in sent
                if re.fullmatch(r"pcicare\.device\.\w+", m["event_type"])
            ]

        self.wait_until(lambda: tuple(e for e, _ in payloads()) == events, payloads)
        return dict(payloads())

    def test_a_quarantine_a_departure_a_hold_and_a_trust(self):
        sent_notifications.reset()
        (drive,) = self.add_host()
        self.assert_comes_back(drive)
        server, address = self.boot(), drive.address
        drive.fail()
        self.delete(server)
        self.heard("quarantined")
        self.arrange({drive: None})
        self.heard("quarantined", "departed")
        self.arrange({drive: address})
        self.heard("quarantined", "departed", "returned")

        self.stop("host1")
        self.ask("hold", drive, "--reason", "evidence")
        self.ask("release", drive, "--trust", "--reason", "scratch data")
        self.start("host1")

        heard = self.heard(
            "quarantined", "departed", "returned", "held", "lifted", "trusted"
        )
        self.assertIn("on fire", heard["quarantined"]["reason"])
        self.assertTrue(heard["departed"]["record"]["unerased"])
        self.assertIn("evidence", heard["held"]["reason"])
        self.assertEqual(
            ("host1", drive.serial, server["id"]),
            tuple(heard["trusted"][key] for key in ("host", "serial", "server_uuid")),
        )
        self.assertIn("scratch data", heard["trusted"]["reason"])
