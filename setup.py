"""Adds the one file that setup.cfg cannot describe: the ``.pth`` hook."""

import os

import setuptools
from setuptools.command import build_py

HOOK = "nova_pcicare.pth"


class BuildWithHook(build_py.build_py):
    def run(self):
        super().run()
        # An editable wheel ignores build_lib and packs install_lib instead.
        if self.editable_mode:
            target = self.get_finalized_command("install").install_lib
        else:
            target = self.build_lib
        self.copy_file(HOOK, os.path.join(target, HOOK))


setuptools.setup(cmdclass={"build_py": BuildWithHook})
