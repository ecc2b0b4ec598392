"""Never live: nothing is erased while a guest has the drive."""

import datetime
import re
from unittest import mock

from nova import objects
from nova.db.main import api as db
from nova.tests.fixtures import libvirt as fakelibvirt
from oslo_utils import timeutils

from testbed.embedded import cloud, faults


class LeftoverGuestTest(cloud.JudgedCloud):
    """Placement says free, yet a domain has the drive."""

    def setUp(self):
        super().setUp()
        (self.drive,) = self.add_host()

    def delete_locally(self):
        server = self.boot()
        self.take_down("host1")
        self.delete(server)
        return server

    def assert_waits_for_its_domain(self, server):
        self.wait_for(self.drive, "in-use", waiting_for=server["id"])
        self.assert_kept(self.drive, server)
        (domain,) = self.judge.domains_on(self.drive)
        self.assertIn(domain.name(), self.shown(self.drive)["waiting_for"])
        self.assertEqual(0, self.used(self.drive))

    def test_the_reapers_settings_are_honoured(self):
        server = self.delete_locally()
        self.start_with_reaper(action="noop")
        self.assert_waits_for_its_domain(server)

        for settings, called in (
            ({"action": "log"}, True),
            ({"action": "reap", "poll_interval": -1}, False),
            ({"action": "shutdown", "poll_interval": 1800}, True),
        ):
            self.stop("host1")
            self.stdlog.delete_stored_logs()
            self.start_with_reaper(**settings)
            self.assert_waits_for_its_domain(server)
            self.assertEqual(called, "nova's clean-up" in self.stdlog.logger.output)

        self.undefine(self.drive)
        self.assert_comes_back(self.drive)

    def start_with_reaper(self, **settings):
        self.flags(**{f"running_deleted_instance_{k}": v for k, v in settings.items()})
        self.start("host1")

    def test_the_guest_is_reaped_once_it_is_old_enough(self):
        server = self.delete_locally()
        self.start_with_reaper(timeout=3600)
        self.assert_waits_for_its_domain(server)

        later = timeutils.utcnow() + datetime.timedelta(seconds=3601)
        with mock.patch.object(timeutils, "utcnow", return_value=later):
            self.assert_comes_back(self.drive)

    def test_a_server_that_nova_no_longer_knows(self):
        server = self.delete_locally()
        db.archive_deleted_rows(self.cell_context(), max_rows=1000)
        self.start("host1")
        self.assert_waits_for_its_domain(server)

    def test_a_local_delete_on_a_host_that_never_stopped(self):
        server = self.boot()
        self._force_down("host1", True)
        self.delete(server)

        self.reconciler().schedule.wake_all()  # as its timer does each minute

        self.assert_comes_back(self.drive)

    def test_a_failed_build_whose_destroy_fails_too(self):
        error = faults.libvirt_error()
        with (
            faults.spawn_fails(),
            mock.patch.object(fakelibvirt.Domain, "destroy", side_effect=error),
        ):
            server = self.boot(expect="ERROR")
        self.assert_waits_for_its_domain(server)

        self.delete(server)

        self.assert_comes_back(self.drive)

    def test_a_delete_that_arrives_just_after_spawn(self):
        self.flags(running_deleted_instance_action="log")
        manager = self.computes["host1"].manager
        update = manager._update_instance_after_spawn

        def delete_first(instance):
            objects.Instance.get_by_uuid(self.cell_context(), instance.uuid).destroy()
            update(instance)

        with mock.patch.object(manager, "_update_instance_after_spawn", delete_first):
            server = self.create()
            self.wait_until(
                lambda: self.drive.tenant and not self.used(self.drive), "the delete"
            )
        self.periodic()

        self.assert_waits_for_its_domain(server)

    def test_evacuate_and_delete(self):
        self.flags(running_deleted_instance_action="log")
        server = self.boot()
        self.add_host("host2")
        self._force_down("host1", True)
        self.delete(self.act(server, "evacuate", {}))
        self.periodic()
        self.assert_waits_for_its_domain(server)

    def test_a_guest_that_is_being_defined_counts_as_there(self):
        connection, waited = self.judge.connections["host1"], []
        define = connection.defineXML
        self.flags(running_deleted_instance_action="log")

        def lose_everything_first(xml):
            self._force_down("host1", True)
            self.delete(server)
            self.periodic()
            self.settle()
            waited.append(self.drive.erasures)
            return define(xml)

        with mock.patch.object(connection, "defineXML", lose_everything_first):
            server = self.create()
            self.wait_until(lambda: waited, "the definition")

        self.assertEqual([0], waited)
        self.assert_comes_back(self.drive)


class LivingServerTest(cloud.JudgedCloud):
    def test_its_drive_is_kept_through_everything_that_it_does(self):
        self.add_host()
        self.add_host("host2")
        server = self.boot("host1")
        (drive,) = self.drives_of(server)

        for action, body, status in (
            ("os-stop", None, "SHUTOFF"),
            ("os-start", None, "ACTIVE"),
            ("reboot", {"type": "HARD"}, "ACTIVE"),
            ("rebuild", {"imageRef": cloud.IMAGE}, "ACTIVE"),
            ("suspend", None, "SUSPENDED"),
            ("resume", None, "ACTIVE"),
            ("rescue", {}, "RESCUE"),
            ("migrate", None, "VERIFY_RESIZE"),
        ):
            self.act(server, action, body, expect=status)
            self.assert_kept(drive, server)
            if action == "rescue":
                self.act(server, "unrescue", expect="ACTIVE")
        self.restart()
        self.assert_kept(drive, server)
        self.assertEqual(0, drive.erasures)

    def test_its_drive_is_kept_though_its_allocation_is_deleted(self):
        (drive,) = self.add_host()
        server = self.boot()
        self.placement.delete(f"/allocations/{server['id']}")
        self.assert_kept(drive, server)
        self.undefine(drive)  # as in the middle of a hard reboot
        self.assert_kept(drive, server)


class PhysicalFunctionTest(cloud.JudgedCloud):
    DEVICE_TYPE = "type-PF"

    def test_a_domain_on_one_of_its_virtual_functions_blocks_the_erase(self):
        (drive,) = self.add_host(virtual_functions=2)
        server = self.boot()
        (guest,) = self.judge.domains_on(drive)
        xml = guest.XMLDesc(0).replace('"', "'")
        xml = re.sub(r"(bus='(0x)?81'[^>]*function=)'\w+'", r"\1'2'", xml)
        xml = xml.replace(guest.name(), "by-hand").replace(server["id"], cloud.IMAGE)
        by_hand = self.judge.connections["host1"].defineXML(xml)
        self.assertEqual([guest], self.judge.domains_on(drive))

        self.delete(server)

        self.wait_for(drive, "in-use", waiting_for="domain by-hand")
        self.assert_kept(drive, server)
        by_hand.undefine()
        self.assert_comes_back(drive)
