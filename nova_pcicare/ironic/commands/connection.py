"""Reaches Ironic with the credentials in nova.conf."""

from typing import Any

from keystoneauth1 import exceptions as keystone_errors
from nova.conf import ironic as nova_ironic
from nova.conf import utils as nova_options
from openstack import connection
from openstack import exceptions as sdk_errors
from oslo_config import cfg

from nova_pcicare import errors, text
from nova_pcicare.boundary.connection import session


def ironic(conf: cfg.ConfigOpts) -> Any:
    """The SDK's proxy, as nova would make it."""
    conf.register_opts(nova_ironic.ironic_options, "ironic")
    nova_options.register_ksa_opts(conf, "ironic", "baremetal")
    try:
        cloud = connection.Connection(
            session=session(conf, "ironic"),
            oslo_conf=conf,
            service_types={"baremetal"},
            strict_proxies=True,
        )
        return cloud.baremetal
    except (
        keystone_errors.ClientException,
        sdk_errors.SDKException,
        cfg.Error,
    ) as error:
        raise errors.SettingsError(
            "[ironic]",
            text.one_line(error),
            "Check that the service is up, and these settings",
        ) from error
