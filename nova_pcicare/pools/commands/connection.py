"""Reaches placement with nova.conf's settings, but without nova's slow imports."""

import contextlib
import functools
from typing import Any

from keystoneauth1 import exceptions as keystone_errors
from keystoneauth1 import loading
from oslo_config import cfg

from nova_pcicare import errors, text
from nova_pcicare.pools import backing
from nova_pcicare.pools.placement import Placement

_TIMEOUT = 60


def placement(conf: Any) -> Placement:
    for options in (
        loading.get_auth_common_conf_options(),
        loading.get_session_conf_options(),
        loading.get_adapter_conf_options(),
    ):
        _register(conf, options, "placement")
    fix = "Name a nova.conf with placement's credentials with --config-file"
    try:
        auth = loading.load_auth_from_conf_options(conf, "placement")
    except (keystone_errors.ClientException, cfg.Error) as error:
        raise errors.SettingsError("[placement]", text.one_line(error), fix) from error
    if auth is None:
        raise errors.SettingsError("[placement] auth_type", "it is not set", fix)
    given = conf.placement
    session = loading.load_session_from_conf_options(
        conf, "placement", auth=auth, timeout=given.timeout or _TIMEOUT
    )
    adapter = loading.load_adapter_from_conf_options(
        conf,
        "placement",
        session=session,
        service_type=given.service_type or "placement",
        interface=given.valid_interfaces or ["internal", "public"],
        raise_exc=False,
    )
    return Placement(_Verbs(adapter))


def storage(conf: Any) -> backing.Backing | None:
    """This host's storage, or None if this is no compute host's configuration."""
    _register(
        conf,
        [
            cfg.StrOpt("compute_driver"),
            cfg.StrOpt("instances_path", default="$state_path/instances"),
        ],
    )
    _register(
        conf,
        [
            cfg.StrOpt("images_type"),
            cfg.StrOpt("images_rbd_pool", default="rbd"),
            cfg.StrOpt("images_rbd_ceph_conf"),
            cfg.StrOpt("rbd_user"),
        ],
        "libvirt",
    )
    return backing.from_conf(conf) if conf.compute_driver else None


def _register(conf: Any, options: list[Any], group: str | None = None) -> None:
    for option in options:
        # Nova's own definition stands.
        with contextlib.suppress(cfg.DuplicateOptError):
            conf.register_opt(option, group=group)


class _Verbs:
    def __init__(self, adapter: Any) -> None:
        self._adapter = adapter
        self.get = functools.partial(self._send, "GET")
        self.put = functools.partial(self._send, "PUT")
        self.post = functools.partial(self._send, "POST")
        self.delete = functools.partial(self._send, "DELETE")

    def _send(self, verb: str, path: str, body: Any = None, *, version: str) -> Any:
        headers = {
            "Accept": "application/json",
            "OpenStack-API-Version": f"placement {version}",
        }
        return self._adapter.request(path, verb, json=body, headers=headers)
