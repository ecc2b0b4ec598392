"""nova-pcicare hv-type list and fix."""

from __future__ import annotations

import argparse
import logging
from pathlib import Path
import signal
import sys
import time
from typing import Any
import warnings

from cliff import lister

from nova_pcicare import errors
from nova_pcicare.commands import Action, Command, argument, flag, number_up_to
from nova_pcicare.images.hv_type import undo_file
from nova_pcicare.images.hv_type.properties import Backup, Rule
from nova_pcicare.images.hv_type.report import Exit, InvalidInput, Report

LOG = logging.getLogger(__name__)
# Older SQLite takes 999 variables, and a query has up to two for each server.
DEFAULT_BATCH_SIZE = 400
MAX_BATCH_SIZE = 5000


class _CloudCommand(Command):
    """A command over nova's databases, which exits as nova-manage does."""

    report: Report

    arguments = [
        argument(
            "--batch-size",
            f"Rows to handle at a time, up to {MAX_BATCH_SIZE}. "
            f"Default: {DEFAULT_BATCH_SIZE}.",
            type=number_up_to(MAX_BATCH_SIZE),
            default=DEFAULT_BATCH_SIZE,
            metavar="N",
        )
    ]

    def get_parser(self, prog_name: str) -> Any:
        parser = super().get_parser(prog_name)

        def refuse(message: str) -> None:
            # Argparse's own status is 2, which here means that rows were skipped.
            parser.print_usage(sys.stderr)
            parser.exit(Exit.INVALID_INPUT, f"{prog_name}: {message}\n")

        parser.error = refuse
        return parser

    def run(self, parsed_args: argparse.Namespace) -> int:
        self.report = Report()
        try:
            with warnings.catch_warnings(record=True):
                # Nova's libraries would bury our report under their deprecations.
                warnings.simplefilter("ignore")
                status = super().run(parsed_args)
        except InvalidInput as error:
            print(error, file=sys.stderr)
            return Exit.INVALID_INPUT
        except BrokenPipeError:
            raise
        except Exception:
            LOG.exception("Stopped by an unexpected error")
            return Exit.UNEXPECTED
        return status or (Exit.SKIPPED if self.report.skipped else Exit.DONE)

    def _connect(self) -> Any:
        from nova_pcicare.images.hv_type import deployment

        try:
            return deployment.Deployment(self.app.conf, self.report)
        except errors.PciCareError as error:
            raise InvalidInput(str(error)) from None


class List(_CloudCommand, lister.Lister):
    """List servers and images with a hypervisor type, and count hosts for each.

    stock_hosts counts the enabled hosts that nova's image filter accepts, and
    compat_hosts those that ours accepts. Neither looks at free capacity or other
    filters. At 0, the image cannot boot or the server cannot move.

    The table format holds all rows in memory, while -f csv and -f value do not.
    The exit statuses are those of 'hv-type fix'.
    """

    arguments = [flag("--no-images", "Do not ask glance.")]

    def take_action(self, parsed_args: argparse.Namespace) -> Any:
        cloud = self._connect()
        from nova_pcicare.images.hv_type import listing

        return listing.COLUMNS, listing.rows(
            cloud, parsed_args.batch_size, not parsed_args.no_images
        )


class Fix(_CloudCommand, Action):
    """Remove or rewrite a hypervisor type in servers, and in images on request.

    Old values are on disk before any row changes. A server is skipped if it has a
    task under way, or if its type or image has changed since the scan or since the
    fix that is being undone. A request spec that cannot be parsed, a cell that is
    down and an image that glance refuses to change are also skipped and reported.

    A server's metadata and its request spec are in different databases. After an
    interruption, run the command again to complete a server that was left half
    done.

    It exits with 0 if nothing is left to do, 1 if there is more, 2 if something
    was skipped, 127 on bad input or a refused removal, and 255 on an unexpected
    error.
    """

    arguments = [
        flag("--apply", "Make the changes, not only count them."),
        argument("--from", "Type to fix (default: qemu).", dest="old", metavar="TYPE"),
        argument(
            "--to", "Write this, instead of removing.", dest="new", metavar="TYPE"
        ),
        flag(
            "--force",
            "Remove the type though the cloud has hosts of other hypervisors.",
        ),
        flag("--images", "Fix images in glance too."),
        argument(
            "--backup",
            "File for the old values (default: hv-type-undo-TIME.jsonl). A run with "
            "the same --from and --to adds to it.",
            type=Path,
            metavar="FILE",
        ),
        argument("--undo", "Restore the values in FILE.", type=Path, metavar="FILE"),
        argument(
            "--max-count",
            "Stop after changing this many servers and images.",
            type=number_up_to(10**9),
            metavar="N",
        ),
    ]

    backup_path: str | None = None

    def take_action(self, parsed_args: argparse.Namespace) -> int:
        previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            finished = self._repair(parsed_args)
        except KeyboardInterrupt:
            finished = False
        finally:
            signal.signal(signal.SIGTERM, previous)
        changed = self.report.changed
        self.result = {
            "applied": parsed_args.apply,
            "servers": changed["server"],
            "images": changed["image"],
            "skipped": self.report.skipped,
            "finished": finished,
            "undo_file": self.backup_path,
        }
        self.say(
            f"{'Changed' if parsed_args.apply else 'Would change'} {changed['server']} "
            f"server(s) and {changed['image']} image(s); {self.report.skipped} skipped."
        )
        if not finished:
            self.say("Stopped early. Run the command again to go on.")
            return Exit.MORE_TO_DO
        if any(changed.values()) and not parsed_args.apply:
            self.say("Nothing was changed. Add --apply.")
            return Exit.MORE_TO_DO
        return Exit.DONE

    def _repair(self, args: argparse.Namespace) -> bool:
        if args.undo and (args.old or args.new or args.images or args.backup):
            raise InvalidInput(
                "--undo restores all that its file records. Leave out --from, --to, "
                "--images and --backup."
            )
        recorded = undo_file.Reader(args.undo) if args.undo else None
        cloud = self._connect()
        from nova_pcicare.images.hv_type import repair

        backup: Backup | None = None
        if recorded:
            changes = recorded.changes(self.report)
            batches = repair.plan_undo(changes, self.report, args.batch_size)
            if args.apply:
                backup = lambda changes: None  # noqa: E731
        else:
            rule = _rule(args.old, args.new)
            plan = repair.plan if rule.new or args.force else repair.plan_safe_removal
            batches = plan(cloud, rule, args.batch_size, args.images)
            if not args.apply:
                # These were read just now, so there is nothing to check again.
                self.report.changed.update(c.kind for batch in batches for c in batch)
                return True
            name = time.strftime("hv-type-undo-%Y%m%d-%H%M%S.jsonl")
            path = args.backup or Path(name)
            backup = undo_file.Writer(path, rule).record
            self.backup_path = str(path)
            self.say(f"Old values go to {path}; --undo restores them.")
        return repair.carry_out(cloud, batches, backup, args.max_count)


def _rule(old: str | None, new: str | None) -> Rule:
    from nova.objects import fields

    rule = Rule(
        "qemu" if old is None else old.strip().lower(),
        None if new is None else new.strip().lower(),
    )
    if rule.new not in (None, *fields.HVType.ALL):
        raise InvalidInput(
            f"--to {new!r} is no type that nova knows. Use one of "
            f"{', '.join(fields.HVType.ALL)}, or leave it out to remove the property."
        )
    if rule.old == rule.new:
        raise InvalidInput("--from and --to name the same type. Change one.")
    return rule
