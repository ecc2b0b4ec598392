"""Faults to inject into the embedded cloud."""

import contextlib
import functools
import itertools
import json
import math
import re
from unittest import mock

from keystoneauth1 import exceptions as keystone_errors
from nova.scheduler.client import report
from nova.tests.fixtures import libvirt as fakelibvirt
import requests


def libvirt_error(message="injected", code=fakelibvirt.VIR_ERR_INTERNAL_ERROR):
    return fakelibvirt.make_libvirtError(
        fakelibvirt.libvirtError, message, error_code=code
    )


@contextlib.contextmanager
def spawn_fails(*hosts):
    """As without an IOMMU, but late: the guest has written to its drives."""
    create = fakelibvirt.Domain.createWithFlags

    def create_and_fail(domain, flags):
        create(domain, flags)
        if not hosts or domain._connection.hostname in hosts:
            with contextlib.suppress(fakelibvirt.libvirtError):
                domain.destroy()
            raise libvirt_error("host doesn't support passthrough of host PCI devices")

    with mock.patch.object(fakelibvirt.Domain, "createWithFlags", create_and_fail):
        yield


def migration_dies(reached):
    """The source is killed while it copies disks. ``reached`` is set at that point."""

    def stop_half_way(manager, context, instance, image, migration, *args, **kwargs):
        migration.status, instance.task_state = "migrating", "resize_migrating"
        migration.save()
        instance.save()
        reached.set()

    return mock.patch(
        "nova.compute.manager.ComputeManager.resize_instance", stop_half_way
    )


def live_migration_fails():
    def migrate(domain, destination, params, flags):
        domain.fail_job()
        raise libvirt_error()

    return mock.patch.object(fakelibvirt.Domain, "migrateToURI3", migrate)


@contextlib.contextmanager
def placement_requests(before=lambda verb, path: None):
    """Yield nova's requests to placement as they come. ``before`` may answer one."""
    seen = []

    def watching(verb):
        send = getattr(report.SchedulerReportClient, verb.lower())

        @functools.wraps(send)
        def watch(client, path, *args, **kwargs):
            seen.append((verb, path))
            answer = before(verb, path)
            return send(client, path, *args, **kwargs) if answer is None else answer

        return watch

    verbs = {verb.lower(): watching(verb) for verb in ("GET", "PUT", "POST", "DELETE")}
    with mock.patch.multiple(report.SchedulerReportClient, **verbs):
        yield seen


@contextlib.contextmanager
def placement_answers(status, method="", url="", after=0, times=math.inf):
    """Answer matching requests of nova's with this status; None refuses them."""
    hits, matched = [], itertools.count()

    def answer(verb, path):
        matches = re.match(method, verb) and re.search(url, path)
        if not matches or not after <= next(matched) < after + times:
            return None
        hits.append((verb, path))
        if status is None:
            raise keystone_errors.ConnectFailure("injected")
        response = requests.Response()
        response.status_code = status
        error = {"code": "placement.concurrent_update", "detail": "injected"}
        response._content = json.dumps({"errors": [error]}).encode()
        return response

    with placement_requests(answer):
        yield hits


@contextlib.contextmanager
def preferring(host):
    """Have the scheduler try this host first, and keep the others as alternates."""
    weigher = "nova.scheduler.weights.ram.RAMWeigher"
    with (
        mock.patch(
            f"{weigher}._weigh_object", lambda _, at, spec: int(at.host == host)
        ),
        mock.patch(f"{weigher}.weight_multiplier", return_value=1000),
    ):
        yield
