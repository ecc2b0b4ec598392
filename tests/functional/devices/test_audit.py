"""An audit from a controller."""

import json

from nova_pcicare.devices import traits
from testbed.embedded import cloud, fleet


class AuditTest(fleet.FleetCloud):
    READABLE = True
    OPTIONS = {"clean_new_devices": False, "erase_delay": ["move:3600"]}

    def audit(self, *words, status=0):
        found, out, self.err = self.on_controller("audit", *words, "-f", "json")
        self.assertEqual(status, found, self.err + out)
        return {row["host"]: row["outcome"] for row in json.loads(out)}

    def save(self, name, *words):
        (self.state_dir / name).write_text(self.operate(*words))
        return str(self.state_dir / name)

    def test_a_server_that_moved_is_erased_only_when_both_its_drives_are(self):
        (first,), (second,) = self.add_host(), self.add_host("host2")
        server = self.boot("host1")
        self.migrate(server)
        self.act(server, "confirmResize")
        self.wait_for(first, "dirty", "erase_delay")
        asked = "--server", server["id"].upper().replace("-", "")
        self.assertEqual(
            {"host1": "waiting", "host2": "in-use"}, self.audit(*asked, status=3)
        )
        refusal = self.operate("device", "certificate", server["id"], status=1)
        self.assertIn("not erased", refusal)

        self.ask("clean", first)
        self.delete(server)
        for drive in (first, second):
            self.assert_comes_back(drive)

        erased = {"host1": "erased", "host2": "erased"}
        self.assertEqual(erased, self.audit(*asked))
        self.assertEqual(erased, self.audit("--project", server["tenant_id"]))
        self.assertEqual({"host2": "erased"}, self.audit("--serial", second.serial))
        keys = self.save("keys", "certificate", "keys", "-f", "json")
        pack = self.save("pack.html", "audit", *asked, "--html")
        said = self.run_command("certificate", "verify", pack, "--key", keys)[1]
        self.assertIn("Erases: 2", said)
        self.take_down("host2")
        self.assertEqual({"host1": "erased"}, self.audit(*asked, status=4))
        self.assertIn("records of host2 may be missing", self.err)

    def test_a_server_from_before_the_plugin_is_found_by_its_project(self):
        (drive,) = self.add_host(driver=cloud.STOCK)
        server = self.boot()
        self.restart()
        self.wait_for(drive, "in-use")
        self.wait_until(lambda: self.shown(drive)["project_id"], "its project")

        asked = "--project", server["tenant_id"]
        self.assertEqual({"host1": "in-use"}, self.audit(*asked, status=3))
        self.assertEqual({}, self.audit("--project", "another", status=4))
        self.assertNotIn(server["id"], self.err)

        self.delete(server)
        self.assert_comes_back(drive)
        self.assertEqual({"host1": "erased"}, self.audit(*asked, status=4))
        self.assertIn("had its drive before any record", self.err)

    def test_a_certificate_is_found_after_other_tenants_and_outlives_its_host(self):
        (drive,), _ = self.add_host(), self.add_host("host2")
        archive = "--archive", str(self.state_dir / "archive.db")
        server = self.boot("host1")
        self.delete(server)
        self.assert_comes_back(drive)
        self.delete(self.boot("host1"))
        self.assert_comes_back(drive, erasures=2)
        proof = self.rows("device", "certificate", server["id"])
        self.assertEqual(server["id"], proof["server_uuid"])
        keys = self.save("keys", "certificate", "keys", "-f", "json")
        self.assertIn("from 2 hosts", self.operate("audit", "collect", *archive))

        self.take_down("host1")
        self.assertIn("host1", self.operate("audit", "collect", *archive, status=4))
        self.audit("--server", server["id"], *archive, status=4)
        (service,) = self.api.get_services(binary="nova-compute", host="host1")
        self.api.api_delete(f"/os-services/{service['id']}")
        self.operate("audit", "collect", *archive)

        self.assertEqual({}, self.audit("--server", server["id"], status=4))
        self.assertIn("host1: it has left the cloud", self.err)
        self.assertEqual(
            {"host1": "erased"}, self.audit("--server", server["id"], *archive)
        )
        words = "device", "certificate", server["id"], *archive, "-f", "json"
        for file in (
            self.save("one", *words),
            self.save("all", "audit", "export", *archive),
        ):
            status, said, _ = self.run_command(
                "certificate", "verify", file, "--key", keys, host="auditor"
            )
            self.assertEqual(0, status, said)

    def test_data_that_was_given_back_is_erased_with_its_next_servers(self):
        self.flags(group="pcicare", erase_delay=["delete:3600"])
        (drive,) = self.add_host()
        mistake = self.boot()
        self.delete(mistake)
        self.wait_for(drive, "dirty", "erase_delay")
        self.operate("device", "give-back", mistake["id"])
        self.wait_until(lambda: traits.GIVEN_BACK in self.traits(drive), "its trait")
        asked = "--server", mistake["id"]
        self.assertEqual({"host1": "given-back"}, self.audit(*asked, status=3))
        again = self.boot()
        self.assertEqual({"host1": "given-back"}, self.audit(*asked, status=3))
        self.judge.dirty_handovers.clear()

        self.delete(again)
        self.wait_for(drive, "dirty", "erase_delay")
        self.ask("clean", drive, "--wait")

        self.assertEqual({"host1": "erased"}, self.audit(*asked))
        url = f"/servers/{mistake['id']}/os-instance-actions"
        self.wait_until(
            lambda: "device_erased" in str(self.api.api_get(url).body), "its event"
        )
