"""Checks of the disk pool that a compute host shares."""

import nova.conf
from nova.scheduler.client import report
from nova.virt import node

from nova_pcicare.findings import Findings, failure, is_libvirt_host, skipped, warning
from nova_pcicare.pools import backing, problems
from nova_pcicare.pools.placement import Placement

CONF = nova.conf.CONF

_NO_NODE = "no libvirt compute service has run with this configuration"


def own_storage() -> Findings:
    if node_uuid := _node_uuid():
        storage = backing.from_conf(CONF)
        yield from map(failure, problems.wrong_pool(_placement(), storage, node_uuid))
        yield from map(warning, problems.miscounted(_placement(), storage, node_uuid))
    else:
        yield skipped(_NO_NODE)


def left_the_pool() -> Findings:
    if not (node_uuid := _node_uuid()):
        yield skipped(_NO_NODE)
    elif problems.depends_on_pool(_placement(), node_uuid):
        yield failure(
            "This host's disks are counted on a pool. Set [pcicare] "
            "shared_disk_provider = none, and send nova-compute SIGHUP."
        )


def _node_uuid() -> str | None:
    return node.read_local_node_uuid() if is_libvirt_host(CONF) else None


def _placement() -> Placement:
    return Placement(report.report_client_singleton())
