"""Adds what setup.cfg cannot describe: the version, and the start-up hook."""

import email
import os
import pathlib
import shutil
import subprocess

import setuptools
from setuptools.command import build_py

SOURCE = pathlib.Path(__file__).resolve().parent
# Python reads the second in place of the first from 3.15 (PEP 829).
HOOKS = ("nova_pcicare.pth", "nova_pcicare.start")


def git(*arguments):
    # Installers build as root in another user's clone. Given its path, git does not
    # refuse that, and the clone's own code is running here already.
    command = ["git", f"--git-dir={SOURCE / '.git'}", *arguments]
    return subprocess.check_output(command, cwd=SOURCE, text=True).strip()


def version():
    """The series in VERSION, and the number of commits since it was written there.

    So it rises with each commit, and needs no tag.
    """
    if (of_sdist := SOURCE / "PKG-INFO").exists():
        return email.message_from_bytes(of_sdist.read_bytes())["Version"]
    series = (SOURCE / "VERSION").read_text().strip()
    has_history = (SOURCE / ".git").exists() and shutil.which("git")
    if has_history and git("rev-parse", "--is-shallow-repository") == "false":
        first = git("log", "-1", "--format=%H", "--", "VERSION")
        return f"{series}.{git('rev-list', '--count', f'{first}..HEAD')}"
    return f"{series}.0+unknown"


class BuildWithHook(build_py.build_py):
    def run(self):
        super().run()
        # An editable wheel ignores build_lib and packs install_lib instead.
        if self.editable_mode:
            target = self.get_finalized_command("install").install_lib
        else:
            target = self.build_lib
        for hook in HOOKS:
            self.copy_file(hook, os.path.join(target, hook))


setuptools.setup(version=version(), cmdclass={"build_py": BuildWithHook})
