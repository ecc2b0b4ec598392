"""Reaches Ironic from a command."""

from typing import Any

from keystoneauth1 import exceptions as keystone_errors
from nova.conf import ironic as nova_ironic
from nova.conf import utils as nova_options
from openstack import connection as sdk_connection
from openstack import exceptions as sdk_errors
from oslo_config import cfg

from nova_pcicare import errors, text
from nova_pcicare.boundary import connection


def connect(conf: cfg.ConfigOpts) -> Any:
    """The SDK's proxy, as nova would make it from nova.conf."""
    connection.register(conf, nova_ironic.ironic_options, "ironic")
    if "valid_interfaces" not in conf.ironic:
        nova_options.register_ksa_opts(conf, "ironic", "baremetal")
    try:
        return sdk_connection.Connection(
            session=connection.session(conf, "ironic"),
            oslo_conf=conf,
            service_types={"baremetal"},
            strict_proxies=True,
        ).baremetal
    except (
        keystone_errors.ClientException,
        sdk_errors.SDKException,
        cfg.Error,
    ) as error:
        fix = "Check that the service is up, and these settings"
        raise errors.SettingsError("[ironic]", text.one_line(error), fix) from error
