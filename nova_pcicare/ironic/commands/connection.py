"""Reaches a service with the credentials in nova.conf, from a command."""

from typing import Any

from keystoneauth1 import exceptions as keystone_errors
from keystoneauth1 import loading
from nova.conf import utils as nova_options
from openstack import connection
from openstack import exceptions as sdk_errors
from oslo_config import cfg

from nova_pcicare import errors, text

TIMEOUT = 60


def connect(conf: cfg.ConfigOpts, group: str, service_type: str) -> Any:
    """The SDK's proxy for the service, as nova would make it from that group."""
    nova_options.register_ksa_opts(conf, group, service_type)
    fix = f"Name a nova.conf with {group}'s credentials with --config-file"
    try:
        auth = loading.load_auth_from_conf_options(conf, group)
        if auth is None:
            raise errors.SettingsError(f"[{group}] auth_type", "it is not set", fix)
        session = loading.load_session_from_conf_options(
            conf, group, auth=auth, timeout=conf[group].timeout or TIMEOUT
        )
        cloud = connection.Connection(
            session=session,
            oslo_conf=conf,
            service_types={service_type},
            strict_proxies=True,
        )
        return getattr(cloud, service_type)
    except (
        keystone_errors.ClientException,
        sdk_errors.SDKException,
        cfg.Error,
    ) as error:
        raise errors.SettingsError(
            f"[{group}]",
            text.one_line(error),
            "Check that the service is up, and these settings",
        ) from error
