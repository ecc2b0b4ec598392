"""Each way to install, in an environment of its own outside the checkout."""

import importlib.util
import pathlib
import shutil
import subprocess
import sys
import sysconfig
import venv

import fixtures
import testtools

CHECKOUT = pathlib.Path(__file__).parents[2]
NOVA = pathlib.Path(importlib.util.find_spec("nova").origin).parent
SERIES = (CHECKOUT / "VERSION").read_text().strip()
LOAD = """
from nova.virt import pcicare
from nova_pcicare import finder
print(pcicare.LibvirtDriver.__name__, finder.__file__)
"""


class InstallTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.home = pathlib.Path(self.useFixture(fixtures.TempDir()).path)
        venv.create(self.home / "venv", symlinks=True)
        self.python = self.home / "venv/bin/python"
        (self.site,) = self.home.glob("venv/lib/*/site-packages")
        # Borrow the dependencies, but not our own installation among them.
        borrowed = self.home / "borrowed"
        borrowed.mkdir()
        for entry in pathlib.Path(sysconfig.get_path("purelib")).iterdir():
            if "pcicare" not in entry.name:
                (borrowed / entry.name).symlink_to(entry)
        (self.site / "zz-borrowed.pth").write_text(f"{borrowed}\n")

    def run_here(self, *command):
        result = subprocess.run(command, cwd=self.home, capture_output=True, text=True)
        self.assertEqual(0, result.returncode, result.stderr)
        return result.stdout

    def pip(self, *arguments):
        self.run_here(self.python, "-m", "pip", *arguments)

    def copy_of_checkout(self):
        ignored = shutil.ignore_patterns(".*", "*.egg-info", "build", "__pycache__")
        return shutil.copytree(CHECKOUT, self.home / "source", ignore=ignored)

    def entries(self):
        # Python writes bytecode for nova when anything first imports it.
        of_nova = {path.name for path in (NOVA / "virt").iterdir()} - {"__pycache__"}
        return set(self.site.iterdir()), of_nova

    def assert_installs_and_leaves_no_trace(self, *source, at):
        before = self.entries()
        self.pip("install", "--no-deps", *source)

        self.assertIn(f"LibvirtDriver {at}", self.run_here(self.python, "-c", LOAD))
        self.run_here(self.home / "venv/bin/nova-pcicare", "--version")

        self.pip("uninstall", "--yes", "nova-pcicare")
        self.assertEqual(before, self.entries())
        gone = "import importlib.util as u; assert not u.find_spec('nova.virt.pcicare')"
        self.run_here(self.python, "-c", gone)

    def test_the_sdist_and_the_wheel(self):
        self.run_here(
            sys.executable, "-m", "build", "-o", "dist", self.copy_of_checkout()
        )
        for pattern in ("*.tar.gz", "*.whl"):
            (built,) = (self.home / "dist").glob(pattern)
            self.assert_installs_and_leaves_no_trace(built, at=self.site)

    def git(self, source, *arguments):
        author = "-c", "user.name=test", "-c", "user.email=test@test"
        self.run_here("git", "-C", source, *author, *arguments)

    def repository(self):
        source = self.copy_of_checkout()
        for arguments in (["init"], ["add", "."], ["commit", "-m", "first"]):
            self.git(source, *arguments)
        return source

    def upgrade_to(self, source):
        self.pip("install", "--no-deps", "--upgrade", source)
        return self.run_here(self.home / "venv/bin/nova-pcicare", "--version").split()[
            1
        ]

    def test_a_git_url(self):
        url = f"git+file://{self.repository()}"
        self.assert_installs_and_leaves_no_trace(url, at=self.site)

    def test_each_commit_is_an_upgrade_however_it_is_built(self):
        source = self.repository()
        self.assertEqual(f"{SERIES}.0", self.upgrade_to(f"git+file://{source}"))
        for number, pattern in enumerate(("*.whl", "*.tar.gz"), start=1):
            self.git(source, "commit", "--allow-empty", "-m", "next")
            kind = "--wheel" if pattern == "*.whl" else "--sdist"
            self.run_here(sys.executable, "-m", "build", kind, "-o", "dist", source)
            (built,) = (self.home / "dist").glob(pattern)
            self.assertEqual(f"{SERIES}.{number}", self.upgrade_to(built))

        # Its count would be too low, and so name another build.
        self.run_here("git", "clone", "--depth=1", f"file://{source}", "shallow")
        self.assertEqual(f"{SERIES}.0+unknown", self.upgrade_to(self.home / "shallow"))

    def test_the_start_file_does_what_the_pth_file_does(self):
        """No Python that nova supports reads it yet, so this stands in for one."""
        self.pip("install", "--no-deps", self.copy_of_checkout())
        (self.site / "nova_pcicare.pth").unlink()
        entry = (self.site / "nova_pcicare.start").read_text().strip()
        start = f"import pkgutil; pkgutil.resolve_name({entry!r})()"
        self.assertIn("LibvirtDriver", self.run_here(self.python, "-c", start + LOAD))

    def test_editable_beside_an_editable_nova_as_in_devstack(self):
        nova = self.home / "nova-source"
        nova.mkdir()
        (nova / "nova").symlink_to(NOVA)
        (self.home / "borrowed/nova").unlink()
        (nova / "pyproject.toml").write_text(
            '[project]\nname = "nova"\nversion = "34.0.0"\n'
            '[tool.setuptools]\npackages = ["nova"]\n'
        )
        self.pip("install", "--no-deps", "--ignore-installed", "--editable", nova)
        source = self.copy_of_checkout()
        self.assert_installs_and_leaves_no_trace("--editable", source, at=source)
