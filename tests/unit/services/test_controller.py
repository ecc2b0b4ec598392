import subprocess
import sys
import types
from unittest import mock

import fixtures
from stevedore import named
import testtools

from nova_pcicare.boundary import contract, patching
from nova_pcicare.services import notifier, startup, usage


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


def shout(call):
    return call() + "!"


def results():
    return [Target().method(), Target().static(), Target.of_class(), function()]


class Loading(testtools.TestCase):
    def add_part(self, *names):
        part = types.ModuleType("nova_pcicare.a_part")
        part.shout = contract.hook(*(f"{__name__}:{name}()" for name in names))(shout)
        self.addCleanup(patching.restore_classes)
        self.patch(startup, "CONTROLLER", startup.CONTROLLER | {"images": ["a_part"]})
        self.patch(usage, "in_this_cloud", lambda part: "it is in use")
        sys.modules[part.__name__] = part
        self.addCleanup(sys.modules.pop, part.__name__)

    def load(self):
        return notifier.HookLoader(mock.Mock(), topics=[], transport=None)

    def test_hooks_apply_once_however_often_nova_builds_the_driver(self):
        self.add_part("Target.method", "Target.static", "Target.of_class", "function")
        self.load()
        self.load()
        self.assertEqual(["method!", "static!", "Target!", "function!"], results())
        patching.restore_classes()
        self.assertEqual(["method", "static", "Target", "function"], results())

    def test_a_missing_name_stops_the_service_with_nothing_hooked(self):
        self.add_part("function", "Target.renamed")
        self.useFixture(
            fixtures.MockPatchObject(notifier, "sys", mock.Mock(modules={}))
        )
        stop = self.assertRaises(SystemExit, self.load)
        self.assertIn("Target.renamed", str(stop))
        self.assertEqual("function", function())

    def test_under_wsgi_it_raises_an_error_that_stevedore_lets_through(self):
        self.add_part("Target.renamed")
        api = mock.Mock(modules={"nova.api.openstack.wsgi_app": mock.Mock()})
        self.useFixture(fixtures.MockPatchObject(notifier, "sys", api))
        with testtools.ExpectedException(notifier.HooksNotInstalled, ".*renamed"):
            named.NamedExtensionManager(
                "oslo.messaging.notify.drivers",
                ["pcicare"],
                invoke_on_load=True,
                invoke_args=(mock.Mock(), [], None),
            )

    def in_nova_manage(self, *arguments):
        process = mock.Mock(modules={"nova.cmd.manage": None}, argv=["", *arguments])
        self.useFixture(fixtures.MockPatchObject(notifier, "sys", process))

    def test_nova_manage_runs_whatever_is_wrong(self):
        self.add_part("function", "Target.renamed")
        self.in_nova_manage("db", "sync")
        log = self.useFixture(fixtures.FakeLogger())
        self.load()
        self.assertRegex(log.output, "'images' is off.*Target.renamed")
        self.assertEqual("function", function())

        with mock.patch("importlib.metadata.version", return_value="35.0.0"):
            self.load()
        self.assertIn("This is nova 35.0.0", log.output)
        with mock.patch("nova_pcicare.conf.typos.refuse", side_effect=OSError("bug")):
            self.load()
        self.assertIn("runs without nova-pcicare's hooks: OSError", log.output)

    def test_its_placement_commands_need_the_hooks(self):
        self.add_part("Target.renamed")
        self.in_nova_manage("placement", "audit", "--delete")
        self.assertRaises(SystemExit, self.load)

    def test_each_dispensable_module_is_one_that_is_loaded(self):
        tables = startup.LIBVIRT, startup.IRONIC, startup.CONTROLLER
        loaded = {name for t in tables for names in t.values() for name in names}
        self.assertLess(startup.DISPENSABLE, loaded)

    def test_a_service_does_not_import_nova_manage(self):
        """That would monkey-patch it."""
        script = (
            "import sys; from nova_pcicare.services import controller; "
            "controller.install(); "
            "sys.exit('nova.cmd.manage' in sys.modules)"
        )
        subprocess.run([sys.executable, "-Wignore", "-c", script], check=True)

    def test_it_says_once_that_the_hooks_are_active(self):
        self.add_part()
        self.patch(notifier.HookLoader, "announced", False)
        log = self.useFixture(fixtures.FakeLogger(notifier.__name__))
        for _ in range(2):
            self.load().notify({}, {}, "INFO", None)
        self.assertEqual(1, log.output.count("hooks are active"))
