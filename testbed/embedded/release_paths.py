"""The ways in which a server lets go of a device.

Each takes a cloud whose host1 has the drive and whose host2 has another, and
returns once the first drive has been used and released.
"""

import threading
import time
from unittest import mock

from nova import exception
from nova.db.main import api as db
from nova.tests.fixtures import libvirt as fakelibvirt

from testbed.embedded import faults, old_nova


def delete(cloud):
    cloud.delete(cloud.boot("host1"))


def delete_during_build(cloud):
    started, go_on = threading.Event(), threading.Event()
    create = fakelibvirt.Domain.createWithFlags

    def create_slowly(domain, flags):
        create(domain, flags)
        started.set()
        go_on.wait()

    with mock.patch.object(fakelibvirt.Domain, "createWithFlags", create_slowly):
        server = cloud.create("host1")
        cloud.wait_until(started.is_set, "the guest to start")
        cloud.api.delete_server(server["id"])
        go_on.set()
    cloud.wait_until(lambda: cloud.show(server) is None, "the server to go")


def soft_delete_and_reclaim(cloud):
    cloud.flags(reclaim_instance_interval=1)
    server = cloud.boot("host1")
    cloud.api.delete_server(server["id"])
    cloud.rested(server, "SOFT_DELETED")

    def reclaimed():
        time.sleep(0.1)
        manager = cloud.computes["host1"].manager
        manager._reclaim_queued_deletes(cloud.cell_context())
        return cloud.show(server) is None

    cloud.wait_until(reclaimed, "nova to reclaim the server")
    cloud.flags(reclaim_instance_interval=0)


def spawn_fails(cloud):
    with faults.spawn_fails():
        cloud.boot("host1", expect="ERROR")


def spawn_fails_and_reschedules(cloud):
    with faults.spawn_fails("host1"), faults.preferring("host1"):
        server = cloud.boot()
    cloud.assertEqual("host2", server["OS-EXT-SRV-ATTR:host"])


def build_aborted(cloud):
    driver = cloud.computes["host1"].driver
    spawn = driver.spawn

    def spawn_and_abort(context, instance, *args, **kwargs):
        spawn(context, instance, *args, **kwargs)
        raise exception.BuildAbortException(instance_uuid=instance.uuid, reason="test")

    with mock.patch.object(driver, "spawn", spawn_and_abort):
        cloud.boot("host1", expect="ERROR")


def local_delete(cloud):
    server = cloud.boot("host1")
    cloud.take_down("host1")
    cloud.delete(server)
    cloud.start("host1")


def local_delete_and_archive(cloud):
    server = cloud.boot("host1")
    (drive,) = cloud.drives_of(server)
    cloud.take_down("host1")
    cloud.delete(server)
    db.archive_deleted_rows(cloud.cell_context(), max_rows=1000)
    cloud.start("host1")
    # Nova no longer knows the guest, so only an operator can remove it.
    cloud.undefine(drive)


def shelve_offload(cloud):
    cloud.act(cloud.boot("host1"), "shelve", expect="SHELVED_OFFLOADED")


def migrate_and_confirm(cloud):
    cloud.act(cloud.migrate(cloud.boot("host1")), "confirmResize", expect="ACTIVE")


def migrate_and_revert(cloud):
    cloud.act(cloud.migrate(cloud.boot("host2")), "revertResize", expect="ACTIVE")


def resize_on_the_same_host(cloud):
    server = cloud.boot("host1")
    cloud.disable("host2")
    cloud.resize(server, cloud.flavor(drives=0))
    cloud.act(server, "confirmResize", expect="ACTIVE")
    cloud.disable("host2", False)


def evacuate(cloud):
    server = cloud.boot("host1")
    cloud.take_down("host1")
    cloud.act(server, "evacuate", {})
    cloud.start("host1")


def evacuate_and_delete(cloud):
    server = cloud.boot("host1")
    cloud.take_down("host1")
    cloud.delete(cloud.act(server, "evacuate", {}))
    cloud.start("host1")


@old_nova.needs_live_migration
def live_migrate(cloud):
    server = cloud.live_migrate(cloud.boot("host1"))
    cloud.assertEqual("host2", server["OS-EXT-SRV-ATTR:host"])


ALL = [
    delete,
    delete_during_build,
    soft_delete_and_reclaim,
    spawn_fails,
    spawn_fails_and_reschedules,
    build_aborted,
    local_delete,
    local_delete_and_archive,
    shelve_offload,
    migrate_and_confirm,
    migrate_and_revert,
    resize_on_the_same_host,
    evacuate,
    evacuate_and_delete,
    live_migrate,
]
