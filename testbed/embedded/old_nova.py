"""What the installed nova can do. A test of something that it cannot is skipped."""

from nova.pci import stats
from placement import db_api
from placement.db.sqlalchemy import models
import testtools

from nova_pcicare.boundary import releases

HAS_ONE_TIME_USE = releases.has_one_time_use()
MIGRATES_DEVICES_LIVE = hasattr(
    stats.PciDeviceStats, "_filter_pools_for_live_migratable_devices"
)

needs_one_time_use = testtools.skipUnless(
    HAS_ONE_TIME_USE, "This nova has no one-time use of its own."
)
needs_live_migration = testtools.skipUnless(
    MIGRATES_DEVICES_LIVE, "This nova cannot live-migrate a PCI device."
)


def teach_placement(standard_trait):
    """As placement does when it starts with a newer os-traits."""
    with db_api.get_placement_engine().begin() as database:
        database.execute(models.Trait.__table__.insert().values(name=standard_trait))
