"""What is wrong with the host or its settings is not held against a drive."""

import dataclasses
import json
from unittest import mock

import fixtures
from oslo_privsep import daemon

from nova_pcicare import errors, privsep
from nova_pcicare.boundary import placement
from nova_pcicare.cleaners import command
from nova_pcicare.devices import traits
from nova_pcicare.devices.nova_host import libvirt_view
from nova_pcicare.hardware import disk_users
from testbed.embedded import cloud, faults


class HostFaultTest(cloud.JudgedCloud):
    def test_a_trait_that_placement_lacks_is_only_a_warning(self):
        clean = command.CommandCleaner.clean
        names = frozenset({"HW_NVME_NOT_YET", "not a trait", "CUSTOM_FAST"})
        self.stub_out(
            "nova_pcicare.cleaners.command.CommandCleaner.clean",
            lambda *arguments: dataclasses.replace(clean(*arguments), traits=names),
        )
        (drive,) = self.add_host()
        self.delete(self.boot())

        self.assert_comes_back(drive)
        self.periodic()
        self.boot(flavor=self.flavor(drives=0))
        self.assertEqual({"CUSTOM_FAST"}, self.traits(drive) & names)
        warning = "does not accept the trait HW_NVME_NOT_YET"
        self.assertEqual(1, self.stdlog.logger.output.count(warning))

    def test_traits_that_placement_refuses_hold_up_no_erase(self):
        def refuse(client, uuid, part, *more, real=placement.Placement.replace):
            if part == "traits":
                raise placement.PlacementError("No such trait.", 400)
            return real(client, uuid, part, *more)

        (drive,) = self.add_host()
        server = self.boot()
        self.ask("hold", drive)
        self.delete(server)
        self.wait_until(lambda: traits.HELD in self.traits(drive), "its trait")

        with mock.patch.object(placement.Placement, "replace", refuse):
            self.ask("release", drive)
            self.assert_comes_back(drive)

    def test_drives_wait_for_a_broken_privsep_whichever_cleaner_they_have(self):
        metrics = self.state_dir / "pcicare.prom"
        self.flags(group="pcicare", retry_interval=0.02, max_clean_attempts=1)
        self.flags(group="pcicare", metrics_file=str(metrics), cleaners=["command"])
        (drive,) = self.add_host()
        server = self.boot()
        host = self.reconciler().host
        host._devices[drive.address] = dataclasses.replace(
            host._devices[drive.address], pci_class="010601"
        )
        broken = daemon.FailedToDropPrivileges("sudo: a password is required")
        with (
            mock.patch.object(disk_users, "disks", return_value=["sda"]),
            mock.patch.object(privsep.context, "start", side_effect=broken) as start,
        ):
            self.delete(server)
            self.wait_until(lambda: start.call_count > 3, "several tries")
            alert = 'host_fault_devices{cause="privsep"} 1.0'
            self.wait_until(lambda: alert in metrics.read_text(), "the alert")
            self.assertEqual((0, 0), (self.shown(drive)["attempts"], drive.erasures))

        self.assert_comes_back(drive)
        self.wait_until(lambda: alert not in metrics.read_text(), "the alert to end")

    def test_an_unusable_state_directory_stops_no_host(self):
        self.flags(group="pcicare", state_dir="/dev/null/state")
        self.add_host(drives=0)
        self.boot(flavor=self.flavor(drives=0))

        self.flags(group="pcicare", state_dir="/proc/state")
        (drive,) = self.add_host("host2")
        self.boot("host2", flavor=self.flavor(drives=0))
        self.assertEqual(1, self.reserved(drive))
        self.wait_until(lambda: "cannot be used" in self.stdlog.logger.output, "a log")

    def test_no_erase_begins_after_pause_has_returned(self):
        (drive,) = self.add_host()
        server, paused = self.boot(), []

        def pause_after_the_decision(verb, path):
            last_read = path.endswith("/inventories") and not paused
            if last_read and self.record(drive).state.value == "dirty":
                paused.append(self.run_command("pause"))

        with faults.placement_requests(before=pause_after_the_decision):
            self.delete(server)
            self.wait_for(drive, "dirty", waiting_for="paused")

        self.assert_kept(drive, server)

    def test_pause_returns_when_erases_have_stopped(self):
        (drive,) = self.add_host()
        drive.hang()
        self.delete(self.boot())
        self.wait_for(drive, "cleaning")

        self.run_command("pause")

        self.assertEqual("dirty", self.record(drive).state.value)


class SettingsTest(cloud.JudgedCloud):
    def test_a_misspelt_dry_run_stops_the_service(self):
        path = self.state_dir / "nova.conf"
        path.write_text("[pcicare]\nobserve_onyl = true\n")
        # oslo's fixture would restore nova's shutdown delay before the services stop.
        with mock.patch.object(cloud.CONF, "default_config_files", [str(path)]):
            cloud.CONF.reload_config_files()

        error = self.assertRaises(errors.SettingsError, self.add_host)

        self.assertRegex(str(error), "observe_onyl.*Write observe_only")

    def test_start_up_says_whether_it_will_erase(self):
        self.add_host()
        self.assertIn("devices WILL BE ERASED", self.stdlog.logger.output)
        self.flags(group="pcicare", observe_only=True)
        self.restart()
        self.assertIn("Nothing will be erased", self.stdlog.logger.output)

    def test_a_null_physical_network_and_a_vmd_drive_are_accepted(self):
        self.offer(self.spec | self.TAGS | {"physical_network": None})
        driver = "nova.virt.libvirt.driver.LibvirtDriver._get_pci_passthrough_devices"
        listing = libvirt_view.nova_driver.LibvirtDriver._get_pci_passthrough_devices

        def with_vmd(self):
            (first,) = json.loads(listing(self))
            return json.dumps([first, first | {"address": "10000:01:00.0"}])

        self.useFixture(fixtures.MonkeyPatch(driver, with_vmd))
        (drive,) = self.add_host()
        self.delete(self.boot())
        self.assert_comes_back(drive)

    def test_a_gpu_beside_a_drive_gets_its_allocation(self):
        ids = {key: self.spec[key] for key in ("vendor_id", "product_id")}
        self.offer(ids)
        self.flags(group="pci", alias=[json.dumps(ids | {"name": "drive"})])
        self.flags(group="pci", report_in_placement=False)
        self.flags(group="filter_scheduler", pci_in_placement=False)
        drive, gpu = self.add_host(drives=2)
        self.boot(flavor=self.flavor(drives=2))
        self.offer(ids | self.TAGS | {"address": drive.address}, ids)
        self.flags(group="pci", report_in_placement=True)

        self.restart()

        self.assertEqual((1, 1), (self.used(gpu), self.reserved(drive)))
