"""Checks that the plugin is switched on, in a nova that suits it."""

import nova.conf

from nova_pcicare import errors
from nova_pcicare.boundary import releases
from nova_pcicare.cleaners.registry import Registry
from nova_pcicare.conf import features, typos
from nova_pcicare.devices import this_host
from nova_pcicare.findings import Findings, failure, is_libvirt_host, skipped, warning
from nova_pcicare.services import startup, usage

CONF = nova.conf.CONF


def nova_release() -> Findings:
    """Fail where a service would stop, and warn where it would leave a part out."""
    table = startup.LIBVIRT if is_libvirt_host(CONF) else {}
    if CONF.compute_driver == "pcicare.IronicDriver":
        table = startup.IRONIC
    try:
        releases.require_tested(CONF.pcicare.allow_newer_nova)
        left_out = startup.load(CONF, table, use_of=usage.on_this_host).left_out
        if _is_controller():
            use_of = usage.in_this_cloud
            left_out += startup.load(CONF, startup.CONTROLLER, use_of=use_of).left_out
    except errors.UnsupportedNova as error:
        yield failure(error)
    else:
        yield from map(warning, left_out)


def _is_controller() -> bool:
    return bool(CONF.api_database.connection or CONF.database.connection)


def option_names() -> Findings:
    with_cleaners = (
        "devices" in features.enabled(CONF) and this_host.runs_libvirt_compute()
    )
    if with_cleaners:
        Registry.from_conf(CONF)  # Others' cleaners may register options.
    yield from map(failure, typos.find(CONF, with_cleaners))


def compute_driver() -> Findings:
    driver = CONF.compute_driver or ""
    if is_libvirt_host(CONF) and not this_host.runs_libvirt_compute():
        yield skipped("this is a controller's configuration")
        return
    if driver.startswith("ironic.") and not releases.fits_ironic_driver():
        yield skipped("pcicare.IronicDriver needs nova 29 or later")
        return
    for kind in ("Libvirt", "Ironic"):
        if driver.startswith(f"{kind.lower()}."):
            yield failure(
                f"The stock driver {driver} is selected. Set [DEFAULT] "
                f"compute_driver = pcicare.{kind}Driver."
            )
    if not driver:
        yield skipped("[DEFAULT] compute_driver is not set")


def controller_hooks() -> Findings:
    if not _is_controller():
        yield skipped("this configuration has no database connection")
    elif "pcicare" not in CONF.oslo_messaging_notifications.driver:
        yield failure(
            "The controller hooks are not loaded. Add the line driver = pcicare to "
            "[oslo_messaging_notifications], beside any others, for the API, "
            "scheduler and every conductor."
        )
