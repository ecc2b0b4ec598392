"""`hv-type fix`: applies a rule to a whole cloud, or takes one back."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
import itertools

from nova_pcicare.images.hv_type import glance_images, other_hosts
from nova_pcicare.images.hv_type.deployment import GLANCE, Deployment
from nova_pcicare.images.hv_type.properties import Backup, Change, Rule
from nova_pcicare.images.hv_type.report import InvalidInput, Report

Batches = Iterator[list[Change]]


def plan(cloud: Deployment, rule: Rule, batch_size: int, with_images: bool) -> Batches:
    """Yield what the rule would change. Each batch is of one cell, or of images."""
    for cell, servers in cloud.servers(batch_size):
        yield _effective(
            Change("server", s.uuid, s.values, rule.apply(s.values), cell.uuid, s.image)
            for s in servers
        )
    for page in cloud.images(batch_size) if with_images else ():
        found = {image["id"]: glance_images.values_of(image) for image in page}
        yield _effective(
            Change("image", image, values, rule.apply(values))
            for image, values in found.items()
        )


def plan_safe_removal(
    cloud: Deployment, rule: Rule, batch_size: int, with_images: bool
) -> Batches:
    """As ``plan``, but refuse at once if servers could then reach other hosts."""
    objection = other_hosts.objection(cloud, rule.old)
    if with_images and cloud.down:
        cloud.report.skip(
            "the images", "a cell that is down may have other hypervisors"
        )
        with_images = False
    batches = plan(cloud, rule, batch_size, with_images)
    if objection and any(batches):
        raise InvalidInput(objection)
    return batches


def _effective(changes: Iterable[Change]) -> list[Change]:
    return [change for change in changes if change.old != change.new]


def plan_undo(recorded: Iterable[Change], report: Report, batch_size: int) -> Batches:
    with report.progress("undo") as progress:
        for _, changes in itertools.groupby(recorded, lambda change: change.cell):
            while batch := list(itertools.islice(changes, batch_size)):
                yield [change.reversed() for change in batch]
                progress.update(len(batch))


def carry_out(
    cloud: Deployment, batches: Batches, backup: Backup | None, max_count: int | None
) -> bool:
    """Return False if max_count was reached with work left. No backup, no writes."""
    report = cloud.report
    for batch in batches:
        while batch and (where := batch[0].cell) not in cloud.down:
            changed = sum(report.changed.values())
            room = max_count - changed if max_count else len(batch)
            if room <= 0:
                return False
            with cloud.guard(where):
                target = cloud.glance if where == GLANCE else cloud.cell(where)
                target.apply(batch[:room], report, backup)
            batch = batch[room:]
    return True
