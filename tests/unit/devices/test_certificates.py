"""Certificates: their fields, their signatures, and their page."""

import base64
import hashlib
import json
import stat

from cryptography.hazmat.primitives import serialization
import fixtures
import lxml.html

from nova_pcicare.cleaners import base
from nova_pcicare.devices.audit import files
from nova_pcicare.devices.ledger import host_key, signing
from nova_pcicare.hardware import pci_vendors
from tests.unit.devices import audit_case

HOSTILE = "</pre></td><script>alert(1)</script><img src=x>\u202e\x1b[2J&amp; é"


class CertificatesTest(audit_case.AuditTestCase):
    def setUp(self):
        super().setUp()
        self.model, self.slot, _ = self.add_host(
            certificate_responsible=HOSTILE,
            certificate_location="Hall 2",
            certificate_property_numbers={"a": "TAG-17"},
        )
        self.key = self.model.reconciler.ledger.key.path
        self.tenancy(self.model, self.slot, "tenant")
        self.keys = self.save("keys", self.command("certificate", "keys", "-f", "json"))

    def latest(self):
        return self.rows("device", "certificate", "A")

    def verify(self, content, status=0, keys=None):
        text = content if isinstance(content, str) else json.dumps(content, indent=2)
        words = "certificate", "verify", self.save("file", text)
        return self.command(*words, "--key", keys or self.keys, status=status)

    def test_it_has_the_operators_fields_and_the_vendors_name(self):
        names = self.save("pci.ids", "144c  Other\n\t144d  A device\n144d  Maker Co\n")
        self.patch(pci_vendors, "LISTS", ["/nowhere", names])
        pci_vendors.name.cache_clear()
        self.addCleanup(pci_vendors.name.cache_clear)
        self.model.device = lambda slot: base.Device(
            slot.address, "144d", "a80a", "010802", slot.provider.uuid
        )
        self.tenancy(self.model, self.slot, "second")

        expected = {"manufacturer": "Maker Co", "property_number": "TAG-17"}
        expected |= {"media_type": "NVMe drive", "location": "Hall 2"}
        expected |= {"media_source": "OpenStack server second", "responsible": HOSTILE}
        self.assertEqual(expected, {name: self.latest()[name] for name in expected})

    def test_another_tool_can_check_it_as_the_manual_says(self):
        proof = self.latest()
        signature, given = base64.b64decode(proof.pop("signature")), proof.pop("id")
        if float(proof["duration_seconds"]).is_integer():
            proof["duration_seconds"] = int(proof["duration_seconds"])
        content = json.dumps(proof, sort_keys=True, separators=(",", ":")).encode()
        private = serialization.load_pem_private_key(self.key.read_bytes(), None)

        private.public_key().verify(signature, content)
        self.assertEqual(given, hashlib.sha256(content).hexdigest())
        self.assertEqual(0o600, stat.S_IMODE(self.key.stat().st_mode))

    def test_a_change_to_any_field_shows(self):
        proof = self.latest()
        self.assertIn("Verified", self.verify(proof))
        self.verify(proof | {"attempt": 1.0})
        for name in proof:
            without = {key: value for key, value in proof.items() if key != name}
            for changed in (proof | {name: "other"}, proof | {name: [1]}, without):
                self.assertIsNotNone(signing.flaw(changed), name)
        self.assertIn("altered", self.verify(proof | {"level": "purge"}, status=3))
        twice = '{"level": "purge",' + json.dumps(proof)[1:]
        self.verify(twice, status=1)

    def test_only_the_hosts_own_key_will_do(self):
        content = self.latest()
        del content["id"], content["signature"]
        other = signing.Key.generate()
        forged, line = signing.sign(content, other), signing.public_key(other)
        of_host2 = json.dumps([{"host": "host2", "public_key": line}])
        pem = f"-----BEGIN PUBLIC KEY-----\n{line}\n-----END PUBLIC KEY-----\n"

        self.assertIn("not a key that you gave", self.verify(forged, status=3))
        self.verify(forged, status=3, keys=self.save("host2", of_host2))
        self.verify(forged, keys=self.save("pem", pem))
        self.assertIn("unsigned", self.verify(signing.sign(content, None), status=3))
        self.verify(forged, status=1, keys=self.save("itself", json.dumps(forged)))

    def test_a_record_that_is_left_out_of_an_export_shows(self):
        lines = self.command("audit", "export").splitlines()
        self.assertIn(f"records 1 to {len(lines)}", self.verify("\n".join(lines)))
        del lines[2]
        self.assertIn("lacks records 3 to 3", self.verify("\n".join(lines), status=3))

    def test_a_damaged_key_holds_up_no_drive_and_a_new_one_is_reported(self):
        self.collect()
        log = self.useFixture(fixtures.FakeLogger(host_key.__name__))
        self.key.write_text("damaged")
        self.tenancy(self.model, self.slot, "second")
        self.assertFalse(self.slot.provider.reserved)
        self.assertIn("unsigned", self.verify(self.latest(), status=3))
        self.assertEqual(1, log.output.count("Records go unsigned"))

        self.key.unlink()
        self.tenancy(self.model, self.slot, "third")
        self.collect(findings=["unsigned", "new-key"])

        keys = self.command("certificate", "keys", *self.archive, "-f", "json")
        everything = self.command("audit", "export", *self.archive)
        said = self.verify(everything, keys=self.save("both", keys))
        self.assertIn("fixed by a later signature: 4", said)
        self.verify(everything, status=3)

    def test_a_command_makes_no_key_that_the_service_could_not_read(self):
        self.key.unlink()
        self.command("device", "hold", "A")
        self.assertFalse(self.key.exists())
        last = json.loads(self.command("audit", "export").splitlines()[-1])
        self.assertEqual(("held", None), (last["event"], last["signature"]))

    def test_bad_files_are_refused_with_the_fix(self):
        for content, fix in (
            ("", "no records"),
            ("<!DOCTYPE html>", "carries no record"),
            ("[" * 100_000, "cannot be read"),
            ("x" * (files.LARGEST + 1), "at most 4 MiB"),
        ):
            self.verify(content, status=1)
            self.assertIn(fix, self.err)
        self.verify(self.latest(), status=1, keys=self.key)
        self.assertIn("no Ed25519 public key", self.err)

    def test_the_page_keeps_text_as_text_and_carries_its_record(self):
        self.model.clean = lambda job: base.Report(
            HOSTILE, "purge", HOSTILE, model=HOSTILE, output=HOSTILE
        )
        self.tenancy(self.model, self.slot, "second")

        source = self.command("device", "certificate", self.latest()["id"], "--html")

        page = lxml.html.fromstring(source)
        self.assertEqual([], page.xpath("//script | //img | //*[@src or @href]"))
        shown = HOSTILE.replace("\u202e\x1b", r"\u202e\x1b")
        for label in ("Model", "Responsible", "Verification"):
            (cell,) = page.xpath(f"//tr[th = '{label}']/td")
            self.assertEqual(shown, cell.text_content())
        self.verify(page.get_element_by_id("record").text_content())
        self.verify(source)

    def test_a_page_whose_text_was_edited_is_not_verified(self):
        source = self.command("device", "certificate", "A", "--html")
        self.assertIn("An erase, of level clear: drive A in", self.verify(source))
        for old, new in (("<bdi>A<", "<bdi>B<"), ("Cleared", "Purged")):
            said = self.verify(source.replace(old, new), status=3)
            self.assertIn("does not say what its JSON does", said)

    def test_verify_says_what_it_verified_and_tells_an_erase_from_the_rest(self):
        proof = self.latest()
        words = "certificate", "verify", self.save("proof", json.dumps(proof))
        (said,) = self.rows(*words, "--key", self.keys)["records"]
        self.assertEqual(
            ("erased", True, "A", "tenant", proof["time"]),
            tuple(map(said.get, ("event", "erase", "serial", "server_uuid", "time"))),
        )
        (begun,) = (r for r in self.rows("audit", "export") if "begun" in r["event"])
        self.assertIn("Not an erase, but 'erase_begun'", self.verify(begun, status=3))
        everything = self.command("audit", "export", "-f", "json")
        self.assertIn("Erases: 1;", self.verify(everything))

    def test_files_are_read_as_windows_saves_them(self):
        keys, file = self.keys.read_text(), self.directory / "proof"
        verify = "certificate", "verify", file, "--key", self.keys
        page = self.command("device", "certificate", "A", "--html")
        for encoding in ("utf-8-sig", "utf-16"):
            for content in (json.dumps(self.latest(), indent=1), page):
                file.write_bytes(content.replace("\n", "\r\n").encode(encoding))
                self.keys.write_text(keys, encoding)
                self.command(*verify)
            self.keys.write_text(keys.replace("host1", "host2"), encoding)
            self.command(*verify, status=3)
        self.keys.write_text(keys.replace("host1", "host2")[:-5])
        self.command(*verify, status=1)

    def test_one_that_is_not_the_drives_last_word_says_so(self):
        first = self.latest()["id"]
        self.assertEqual("", self.err)
        self.model.boot(self.slot, "second")
        self.collect()
        for where in ((), self.archive):
            source = self.command("device", "certificate", "A", "--html", *where)
            self.assertIn("NOT THE DRIVE'S LAST WORD: a server has had", self.err)
            self.assertIn("a server has had the drive since", source)
            self.assertNotIn("Cleared", source)
            self.assertNotIn("second", source.replace("_seconds", ""))
        self.verify(source)

        self.model.leave(self.slot)
        self.model.run()
        self.command("device", "certificate", first)
        self.assertIn("used or erased again", self.err)

    def test_an_erase_by_changed_firmware_does_not_count_until_a_true_one(self):
        clean = self.model.clean
        self.model.clean = lambda job: base.Report(
            "sanitize", "unknown", unfit_reason="The firmware changed", doubtful=True
        )
        self.tenancy(self.model, self.slot, "second")
        asked = "--server", "second"
        self.assertEqual([("second", "quarantined")], self.outcomes(*asked, status=3))
        source = self.command("device", "certificate", "A", "--html")
        self.assertIn("does not count", source)
        self.assertIn("changed firmware", self.verify(source, status=3))

        self.model.clean = clean
        self.command("device", "release", "A")
        self.model.run()
        self.assertEqual([("second", "erased")], self.outcomes(*asked))
