"""What bash offers, with the script of ``nova-pcicare complete``."""

import io
import subprocess

import testtools

from nova_pcicare.cli import main

# Stands in for the one function that the script needs of bash-completion.
TYPING = """
_get_comp_words_by_ref() { words=("${typed[@]}"); cur=${typed[-1]}; }
typed=(nova-pcicare "$@")
_nova_pcicare
echo "${COMPREPLY[@]}"
"""


class CompletionTest(testtools.TestCase):
    def test_commands_subcommands_and_flags(self):
        script = io.StringIO()
        app = main.App(stdout=script)
        factory, _, _ = app.command_manager.find_command(["complete"])
        command = factory(app, None)
        command.run(command.get_parser("").parse_args(["--name", "nova-pcicare"]))

        for typed, offered in {
            "au": "audit",
            "audit c": "collect",
            "audit --serv": "--server",
            "audit collect --ar": "--archive",
            "device re": "relearn release replace retire",
            "host drain-check --rep": "--reply-timeout",
        }.items():
            bash = ["bash", "-c", script.getvalue() + TYPING, "bash", *typed.split()]
            self.assertEqual(f"{offered}\n", subprocess.check_output(bash, text=True))
