"""Reaches a service with nova.conf's credentials, without nova's slow imports."""

from __future__ import annotations

import contextlib
from typing import Any

from keystoneauth1 import exceptions as keystone_errors
from keystoneauth1 import loading
from oslo_config import cfg

from nova_pcicare import errors, text
from nova_pcicare.boundary.placement import AdapterClient

_TIMEOUT = 60


def session(conf: Any, group: str) -> Any:
    register(conf, loading.get_auth_common_conf_options(), group)
    register(conf, loading.get_session_conf_options(), group)
    fix = f"Name a nova.conf with {group}'s credentials with --config-file"
    try:
        auth = loading.load_auth_from_conf_options(conf, group)
    except (keystone_errors.ClientException, cfg.Error) as error:
        raise errors.SettingsError(f"[{group}]", text.one_line(error), fix) from error
    if auth is None:
        raise errors.SettingsError(f"[{group}] auth_type", "it is not set", fix)
    return loading.load_session_from_conf_options(
        conf, group, auth=auth, timeout=conf[group].timeout or _TIMEOUT
    )


def placement_client(conf: Any) -> AdapterClient:
    register(conf, loading.get_adapter_conf_options(), "placement")
    return AdapterClient(
        loading.load_adapter_from_conf_options(
            conf,
            "placement",
            session=session(conf, "placement"),
            service_type=conf.placement.service_type or "placement",
            interface=conf.placement.valid_interfaces or ["internal", "public"],
        )
    )


def register(conf: Any, options: list[Any], group: str | None = None) -> None:
    """Register options of nova's, unless nova has."""
    for option in options:
        with contextlib.suppress(cfg.DuplicateOptError):
            conf.register_opt(option, group=group)
