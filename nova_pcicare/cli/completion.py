"""``nova-pcicare complete``."""

import argparse
import collections

from cliff import complete


class Complete(complete.CompleteCommand):
    """Print a script with which bash completes commands and their flags."""

    def take_action(self, parsed_args: argparse.Namespace) -> int:
        # Cliff's own table goes wrong for "audit", a command that has subcommands.
        may_follow = collections.defaultdict(set)
        for name, _ in self.app.command_manager:
            words = name.split()
            for position, word in enumerate(words):
                may_follow["_".join(words[:position])].add(word)
            for action in self.get_actions(words):
                may_follow["_".join(words)].update(action.option_strings)
        table = {
            command: " ".join(sorted(words, key=_flags_last))
            for command, words in may_follow.items()
        }
        shell = self._formatters[parsed_args.shell].plugin
        script = shell(parsed_args.name or self.app.NAME, self.app.stdout)
        script.write(table.pop(""), sorted(table.items()))
        return 0


def _flags_last(word: str) -> tuple[bool, str]:
    # The script offers file names in place of a list that begins with a flag.
    return word.startswith("-"), word
