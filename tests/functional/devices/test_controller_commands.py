"""Operating compute hosts from a controller."""

import json

from testbed.embedded import cloud, fleet

IMPATIENT = ("--reply-timeout", "3")


class ListingTest(fleet.FleetCloud):
    READABLE = True

    def states(self, *words):
        rows = self.rows("device", "list", *IMPATIENT, *words)
        return {row["host"]: row["state"] for row in rows}

    def test_no_host_that_cannot_answer_passes_for_clean_or_empty(self):
        self.add_host("host1")
        self.add_host("dead")
        self.take_down("dead")
        self.add_host("stock", driver=cloud.STOCK)
        self.add_host("plain", drives=0, driver=cloud.STOCK)
        self.flags(group="pcicare", features=["images"])
        self.add_host("off")
        self.flags(group="pcicare", features=["devices"], observe_only=True)
        self.add_host("dry")

        silent = {"dead": "host-down", "stock": "host-no-answer"}
        silent["off"] = "host-unprotected"
        self.assertEqual(
            silent | {"host1": "clean", "dry": "unprotected"}, self.states()
        )
        self.assertEqual(silent, self.states("--state", "held"))
        self.assertEqual(["dry", "host1"], list(self.states("--host", "HOST1, dry")))
        status, out, _ = self.on_controller("device", "list", "--host", "dead,off")
        self.assertEqual((1, True), (status, "host-down" in out))
        self.operate("capacity", "--host", "off", status=1)
        (row,) = self.rows("capacity", *IMPATIENT)
        counts = [row[name] for name in ("clean", "unprotected", "hosts_not_counted")]
        self.assertEqual([1, 1, 3], counts)

        services = {
            (row["service"], row["host"]): row
            for row in self.rows("host", "list", *IMPATIENT)
        }
        ours = services["nova-compute", "host1"]
        self.assertEqual(["devices", "pools"], ours["parts"])
        self.assertEqual("enforcing", ours["mode"])
        self.assertIsNotNone(ours["last_pass"])
        self.assertEqual("observe_only", services["nova-compute", "dry"]["mode"])
        self.assertEqual("down", services["nova-compute", "dead"]["state"])
        self.assertEqual({"up"}, controller_states(services.values()))

    def test_a_cell_whose_database_is_down_is_still_asked(self):
        self.add_host()
        self.dead_cells.add("cell1")
        self.assertEqual({"host1": "clean"}, self.states())

    def test_capacity_says_when_a_delayed_drive_is_back(self):
        self.flags(group="pcicare", erase_delay=["delete:7200"])
        self.add_host(drives=3)
        self.boot()
        server = self.boot()
        (drive,) = self.drives_of(server)
        self.delete(server)
        self.wait_for(drive, "dirty", "erase_delay")

        (row,) = self.rows("capacity")

        self.assertEqual("CUSTOM_DRIVE", row["resource_class"])
        self.assertEqual([1, 1, 1], [row[s] for s in ("clean", "in-use", "dirty")])
        self.assertAlmostEqual(7200, fleet.seconds_until(row["next_back"]), delta=300)

    def test_a_host_says_when_the_plugin_is_not_running(self):
        self.add_host()
        self.settle()
        self.assertEqual("", self.run_command("device", "list")[2])
        self.power_off()
        self.assertIn("is not running", self.run_command("device", "list")[2])


class WithoutHooksTest(fleet.FleetCloud):
    CONTROLLER_HOOKS = False

    def test_controllers_without_the_hooks_are_named(self):
        self.assertEqual({"no-hooks"}, controller_states(self.rows("host", "list")))


class CellsTest(fleet.FleetCloud):
    NUMBER_OF_CELLS = 2

    def test_a_request_reaches_each_cell(self):
        drives = [*self.add_host("host1"), *self.add_hardware("far", 1)]
        self.start("far", cell="cell2")

        self.operate("device", "hold", "81:00.0", "--all-hosts")

        self.assertEqual(["held"] * 2, [self.record(d).state.value for d in drives])
        cells = {row["host"]: row["cell"] for row in self.rows("host", "list")}
        self.assertEqual(("cell1", "cell2"), (cells["host1"], cells["far"]))


class RequestsTest(fleet.FleetCloud):
    READABLE = True
    OPTIONS = {"clean_new_devices": False, "erase_delay": ["delete:3600"]}

    def released(self, drives=1):
        self.add_host("host2")
        added = self.add_host(drives=drives)
        server = self.boot("host1", self.flavor(drives))
        self.delete(server)
        for drive in added:
            self.wait_for(drive, "dirty", "erase_delay")
        return server, added

    def test_a_server_names_its_drives_and_the_history_says_who_and_why(self):
        server, drives = self.released(2)

        self.operate("device", "hold", server["id"].upper(), "--reason", "ticket 7")

        for drive in drives:
            self.assertEqual("held", self.rows("device", "show", drive.serial)["state"])
        self.operate("device", "release", drives[0].serial, "--why", "not wanted")
        self.assert_comes_back(drives[0])
        self.assert_kept(drives[1], server)
        notes = str(self.rows("device", "history", drives[0].serial))
        self.assertRegex(notes, r"on hold: ticket 7 \(by \S+ on \S+\)")
        self.assertRegex(notes, r"\(by \S+ on \S+: not wanted\)")
        proof = self.rows("device", "certificate", drives[0].serial)
        self.assertEqual(server["id"], proof["server_uuid"])

    def test_a_terminal_is_asked_before_a_delay_is_cut_short(self):
        server, (drive,) = self.released()
        words = "device", "clean", server["id"], "--wait"

        said = self.operate(*words, status=1, stdin=fleet.Terminal("no\n"))

        self.assertIn(f"server {server['id']}, which would otherwise be kept", said)
        self.assert_kept(drive, server)
        self.assertIn("is clean", self.operate(*words, stdin=fleet.Terminal("Yes\n")))
        self.assert_comes_back(drive)

    def test_a_plan_does_not_cover_what_changed_while_the_operator_thought(self):
        server, (drive,) = self.released()
        self.ask("hold", drive)

        class Slow(fleet.Terminal):
            def readline(_):
                self.ask("hold", drive, "--reason", "the lawyers called")
                return "yes\n"

        self.ask("hold", self.judge.on("host2")[0])
        words = "device", "release", "81:00.0", "--all-hosts"
        said = self.operate(*words, status=1, stdin=Slow())

        self.assertIn("Not done on host1: A device has changed", said)
        self.assert_kept(drive, server)

    def test_what_a_controller_may_not_do_or_did_not_say(self):
        server, (drive,) = self.released()
        trust = "device", "release", drive.serial, "--trust", "--reason", "fine"
        for words, fix in (
            (trust, "only on the drive's own host"),
            (("device", "clean", "81:00.0"), "--host, or --all-hosts"),
            (("device", "release", "--all"), "--host, or --all-hosts"),
            (("pause",), "--host, or --all-hosts"),
            (("device", "show", "81:00.0", "--all-hosts"), "several hosts"),
            (("device", "list", "--host", "Hots2.example.org"), "Did you mean host2?"),
            (("device", "list", "--host", "zzz"), "'zzz'. Give a name from"),
            (("device", "show", "x" * 70_000), "Shorten it"),
            (("device", "hold", "nothing"), "nova-pcicare device list"),
        ):
            self.assertIn(fix, self.operate(*words, status=1))
        self.assert_kept(drive, server)

    def test_a_request_that_is_delivered_again_is_not_carried_out_again(self):
        self.add_host()
        self.settle()
        operations = self.service().operations()
        resume = {"paused": False, "origin": {"id": "1", "by": "me", "why": None}}
        first = operations["pause"](**resume)
        self.operate("pause", "--all-hosts")

        self.assertEqual(first, operations["pause"](**json.loads(json.dumps(resume))))

        self.assertTrue(self.rows("device", "show", "81:0.0", "--all-hosts")["paused"])


class UnheardHostsTest(fleet.FleetCloud):
    READABLE = True

    def test_a_hold_by_server_waits_for_a_dead_host(self):
        self.add_host(drives=2)
        server = self.boot()
        (drive,) = self.drives_of(server)
        self.take_down("host1")
        self.delete(server)

        self.assertIn("in placement", self.operate("device", "hold", server["id"]))

        self.start("host1")
        self.wait_for(drive, "held")
        self.assert_kept(drive, server)

    def test_a_pause_waits_for_a_dead_host(self):
        drives = self.add_host(drives=2)
        server = self.boot(flavor=self.flavor(2))
        self.take_down("host1")
        self.delete(server)

        self.assertIn("the pause is in placement", self.operate("pause", "--all-hosts"))
        self.assertIn("is down", self.operate("resume", "--all-hosts", status=1))

        self.start("host1")
        for drive in drives:
            self.wait_for(drive, "dirty", "paused")
            self.assert_kept(drive, server)
        status, _, said = self.on_controller("resume", "--host", "host1")
        self.assertEqual(0, status)
        self.assertIn("This ERASES 2 drives", said)
        for drive in drives:
            self.assert_comes_back(drive)

    def test_a_pause_reaches_a_running_host_that_hears_no_request(self):
        self.flags(group="pcicare", remote_commands=False, erase_delay=["delete:3600"])
        (drive,) = self.add_host()
        self.delete(server := self.boot())
        self.wait_for(drive, "dirty", "erase_delay")

        self.operate("pause", "--all-hosts", *IMPATIENT)
        self.ask("clean", drive)

        self.wait_for(drive, "dirty", "paused")
        self.assert_kept(drive, server)

    def test_a_pause_is_not_accepted_for_a_host_that_would_not_read_it(self):
        self.add_host(driver=cloud.STOCK)
        self.take_down("host1")
        self.assertIn("is down", self.operate("pause", "--all-hosts", status=1))


def controller_states(rows):
    controllers = ("nova-conductor", "nova-scheduler")
    return {row["state"] for row in rows if row["service"] in controllers}
