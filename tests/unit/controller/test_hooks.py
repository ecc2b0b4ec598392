import subprocess
import sys
import types
from unittest import mock

import fixtures
from nova import objects
import testtools

from nova_pcicare.request_specs import spec_fields
from nova_pcicare.services import controller, notifier


class Classification(testtools.TestCase):
    def test_every_field_of_a_request_spec_is_classified_once(self):
        objects.register_all()
        groups = (spec_fields.STORED, spec_fields.BLANKED, spec_fields.OMITTED)
        self.assertEqual(
            sorted(objects.RequestSpec.fields),
            sorted(name for group in groups for name in group),
            "Add this nova's new field to a set in spec_fields.py",
        )

    def test_only_nullable_fields_are_blanked(self):
        objects.register_all()
        for name in spec_fields.BLANKED:
            self.assertTrue(objects.RequestSpec.fields[name].nullable, name)


class Target:
    def method(self):
        return "method"

    @staticmethod
    def static():
        return "static"

    @classmethod
    def of_class(cls):
        return cls.__name__


def function():
    return "function"


def shout(original, *args):
    return original(*args) + "!"


def results():
    return [Target().method(), Target().static(), Target.of_class(), function()]


class Loading(testtools.TestCase):
    def add_part(self, *names):
        part = types.SimpleNamespace(HOOKS={f"{__name__}:{n}": shout for n in names})
        self.addCleanup(controller.uninstall)
        self.patch(hooks, "PARTS", [*controller.PARTS, "a_part"])
        sys.modules["a_part"] = part
        self.addCleanup(sys.modules.pop, "a_part")

    def load(self):
        return notifier.HookLoader(mock.Mock(), topics=[], transport=None)

    def test_hooks_apply_once_however_often_nova_builds_the_driver(self):
        self.add_part("Target.method", "Target.static", "Target.of_class", "function")
        self.load()
        self.load()
        self.assertEqual(["method!", "static!", "Target!", "function!"], results())
        controller.uninstall()
        self.assertEqual(["method", "static", "Target", "function"], results())

    def test_a_missing_name_stops_the_service_with_nothing_hooked(self):
        self.add_part("function", "Target.renamed")
        stop = self.assertRaises(SystemExit, self.load)
        self.assertIn("Target.renamed", str(stop))
        self.assertEqual("function", function())

    def test_a_service_does_not_import_nova_manage(self):
        """That would monkey-patch it."""
        script = (
            "import sys; from nova_pcicare.controller import hooks; hooks.install(); "
            "sys.exit('nova.cmd.manage' in sys.modules)"
        )
        subprocess.run([sys.executable, "-Wignore", "-c", script], check=True)

    def test_it_says_once_that_the_hooks_are_active(self):
        self.add_part()
        self.patch(notifier.HookLoader, "_announced", False)
        log = self.useFixture(fixtures.FakeLogger(notifier.__name__))
        for _ in range(2):
            self.load().notify({}, {}, "INFO", None)
        self.assertEqual(1, log.output.count("hooks are active"))
