from oslo_db import exception as db_errors
import sqlalchemy as sa

from nova_pcicare.images.hv_type import undo_file
from testbed.lab import control_plane, layout
from tests import hv_type_cases
from tests.lab import base


class OnMariaDb(hv_type_cases.HvTypeCases, base.LabTestCase):
    # While the node is busy with its drives' first clean.
    stage = 5
    # In the lab's namespace nothing listens on this port.
    unreachable_url = "mysql+pymysql://root@127.0.0.1:3307/cell"

    def database_url(self, name):
        # MariaDB may drop a table before those that refer to it.
        unchecked = "SET foreign_key_checks = 0"
        control_plane.sql(f"{unchecked}; CREATE OR REPLACE DATABASE scratch_{name}")
        return layout.database_url(f"scratch_{name}")

    def test_nova_cannot_write_between_the_check_and_the_write(self):
        (server,) = self.qemu_servers(1)
        refusals = []

        def nova_writes(*_):
            for engine, change in (
                (self.db.api, "request_specs SET spec = ''"),
                (self.db.cells["cell1"], "instances SET task_state = 'rebuilding'"),
                (self.db.cells["cell1"], "instance_system_metadata SET value = ''"),
            ):
                impatient = "SET STATEMENT innodb_lock_wait_timeout = 0 FOR UPDATE "
                write = sa.text(impatient + change)
                refusals.append(
                    self.assertRaises(
                        db_errors.DBDeadlock, self.db.execute, engine, write
                    )
                )

        self.patch(undo_file.Writer, "record", nova_writes)
        self.assertEqual(0, self.fix())
        self.assertEqual(3, sum("Lock wait timeout" in str(each) for each in refusals))
        self.assert_types(hv_type_cases.NONE, [server])
