"""A host that never comes back."""

import json

from nova.db.main import api as db

from testbed.embedded import fleet


class GoneHostTest(fleet.FleetCloud):
    READABLE = True

    def setUp(self):
        super().setUp()
        self.archive = "--archive", str(self.state_dir / "archive.db")

    def audit(self, *words, status):
        found, out, self.err = self.on_controller("audit", *words, "-f", "json")
        self.assertEqual(status, found, self.err + out)
        return {row["host"]: row["detail"] or row["outcome"] for row in json.loads(out)}

    def departed(self, *more):
        rows = self.rows("device", "list", "--state", "departed", *more)
        return [(row["host"], row["serial"], row["server_uuid"]) for row in rows]

    def lose_host1_under(self, server):
        (new,) = self.add_host("host2")
        self.take_down("host1")
        self.act(server, "evacuate", {}, "ACTIVE")
        self.operate(
            *["device", "retire", "--all", "--host", "host1", "--as", "lost"], status=1
        )
        (service,) = self.api.get_services(binary="nova-compute", host="host1")
        self.api.api_delete(f"/os-services/{service['id']}")
        self.delete(server)
        self.assert_comes_back(new)

    def test_its_drive_stays_listed_from_novas_rows_until_it_is_retired(self):
        (drive,) = self.add_host()
        self.lose_host1_under(server := self.boot())
        asked = "--server", server["id"]
        self.assertIn("has left the cloud", self.audit(*asked, status=3)["host1"])
        self.operate("device", "retire", server["id"], "--as", "lost", status=1)
        for _ in range(2):
            db.archive_deleted_rows(self.cell_context(), max_rows=1000)
        self.assertEqual([("host1", drive.serial, server["id"])], self.departed())
        shown = self.rows("device", "show", drive.address, "--host", "host1")
        self.assertEqual(server["tenant_id"], shown["project_id"])

        self.operate("device", "retire", drive.serial, "--as", "destroyed")

        self.assertEqual([], self.departed())
        said = {"host1": "retired with the data on it: destroyed", "host2": "erased"}
        self.assertEqual(said, self.audit(*asked, status=3))
        self.operate("audit", "collect", *self.archive)
        self.assertEqual(said, self.audit(*asked, *self.archive, status=3))

    def test_the_archive_lists_all_its_drives_and_one_command_retires_them(self):
        drives = self.add_host(drives=2)
        self.operate("audit", "collect", *self.archive)
        self.lose_host1_under(server := self.boot())
        self.operate("audit", "collect", *self.archive)
        asked = "--project", server["tenant_id"], *self.archive
        self.audit(*asked, status=3)
        self.assertIn("its drives are not accounted for", self.err)
        listed = {serial for _, serial, _ in self.departed(*self.archive)}
        self.assertEqual({drive.serial for drive in drives}, listed)

        words = "device", "retire", "--all", "--host", "HOST1", *self.archive
        self.assertIn("--as", self.operate(*words, status=1))
        self.assertEqual(2, len(self.rows(*words, "--as", "destroyed")))

        self.operate("audit", "collect", *self.archive)
        self.assertEqual(([], []), (self.departed(*self.archive), self.departed()))
        self.assertIn("destroyed", self.audit(*asked, status=3)["host1"])
        self.assertNotIn("not accounted for", self.err)

    def test_a_host_that_was_renamed_has_not_gone(self):
        (drive,) = self.add_host()
        self.delete(server := self.boot())
        self.assert_comes_back(drive)
        self.operate("audit", "collect", *self.archive)
        self.rename("host1", "host9")
        self.wait_until(lambda: not self.reserved(drive), "its check")
        self.operate("audit", "collect", *self.archive)

        for where in ((), self.archive):
            self.assertEqual([], self.departed(*where))
            found = self.audit("--server", server["id"], *where, status=0)
            self.assertEqual({"host1": "erased"}, found)
