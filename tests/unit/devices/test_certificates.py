"""Certificates: their fields, their signatures, and their page."""

import base64
import hashlib
import json
import stat

from cryptography.hazmat.primitives import serialization
import fixtures
import lxml.html

from nova_pcicare.cleaners import base
from nova_pcicare.devices.audit import verification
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
            ("<!DOCTYPE html>", "device certificate -f json"),
            ("[" * 100_000, "cannot be read"),
            ("x" * (verification.LARGEST + 1), "at most 4 MiB"),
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
